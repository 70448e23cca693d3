#include "lib/rdmadev/event_queue.hpp"

namespace rdmadev {

void EventQueue::push(const Object* object, const rdmadev_event& event) {
  const std::lock_guard lock{mutex_};
  may_have_entries_ = true;
  const auto entry = entries_.insert(entries_.end(), {object, event});
  const auto [place, is_new] = places_.try_emplace({object, event.type}, entry);
  if (!is_new) {
    entries_.erase(std::exchange(place->second, entry));
  }
}

std::optional<rdmadev_event> EventQueue::pop() {
  if (!may_have_entries_) {
    return std::nullopt;
  }
  const std::lock_guard lock{mutex_};
  if (entries_.empty()) {
    may_have_entries_ = false;
    return std::nullopt;
  }
  const Entry entry = entries_.front();
  entries_.pop_front();
  places_.erase({entry.object, entry.event.type});
  return entry.event;
}

void EventQueue::forget(const Object* object) {
  const std::lock_guard lock{mutex_};
  auto place = places_.lower_bound({object, 0});
  while (place != places_.end() && place->first.first == object) {
    entries_.erase(place->second);
    place = places_.erase(place);
  }
}

}  // namespace rdmadev
