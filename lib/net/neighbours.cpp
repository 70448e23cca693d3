#include "lib/net/neighbours.hpp"

#include <utility>

namespace rdmadev::net {

Resolution Neighbours::find(const Gid& ip, Mac& mac, Time now) {
  const auto place = places_.find(ip);
  if (place == places_.end()) {
    if (entries_.size() == capacity) {
      questions_.erase({entries_.back().due, entries_.back().ip});
      places_.erase(entries_.back().ip);
      entries_.pop_back();
    }
    places_[ip] = entries_.insert(entries_.begin(), {.ip = ip});
    ask(entries_.front(), now);
    return Resolution::pending;
  }
  entries_.splice(entries_.begin(), entries_, place->second);
  Entry& entry = entries_.front();
  if (entry.asked == 0 && !entry.mac && now - entry.settled < fresh_time &&
      !std::exchange(entry.failure_is_known, true)) {
    return Resolution::unreachable;
  }
  if (entry.asked == 0 && now - entry.settled >= (entry.mac ? fresh_time : failure_time)) {
    ask(entry, now);
  }
  if (!entry.mac) {
    return entry.asked != 0 ? Resolution::pending : Resolution::unreachable;
  }
  mac = *entry.mac;
  return Resolution::done;
}

void Neighbours::update(const Gid& ip, const Mac& mac, Time now) {
  if (const auto place = places_.find(ip); place != places_.end()) {
    settle(*place->second, mac, now);
  }
}

void Neighbours::learn(const Gid& ip, const Mac& mac, Time now) {
  if (entries_.size() < capacity && !places_.contains(ip)) {
    places_[ip] = entries_.insert(entries_.end(), {.ip = ip});
  }
  update(ip, mac, now);
}

bool Neighbours::step(Time now) {
  constexpr unsigned most_per_step = 16;
  unsigned done = 0;
  for (; done < most_per_step && !questions_.empty() && questions_.begin()->first.first <= now;
       ++done) {
    Entry& entry = *questions_.begin()->second;
    entry.asked == questions ? settle(entry, std::nullopt, now) : ask(entry, now);
  }
  return done != 0;
}

void Neighbours::ask(Entry& entry, Time now) {
  questions_.erase({entry.due, entry.ip});
  ++entry.asked;
  entry.due = now + question_interval;
  questions_[{entry.due, entry.ip}] = &entry;
  ask_(entry.ip);
}

void Neighbours::settle(Entry& entry, std::optional<Mac> mac, Time now) {
  questions_.erase({entry.due, entry.ip});
  // A failed refresh has no caller waiting for it, so it counts as reported.
  entry = {.ip = entry.ip, .mac = mac, .settled = now, .failure_is_known = entry.mac.has_value()};
}

}  // namespace rdmadev::net
