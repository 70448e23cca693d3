#include "lib/mad/reassembly.hpp"

#include <algorithm>

namespace rdmadev::mad {
namespace {

constexpr size_t least_window = 8;
constexpr size_t widest_window = 256;
constexpr Duration time_per_segment = std::chrono::microseconds{100};
constexpr Duration slow_resend = std::chrono::seconds{1};
// If the last ACK is lost, the sender repeats its segments for about this long.
constexpr Duration finished_lifetime = std::chrono::seconds{10};
constexpr size_t max_finished = 65536;
constexpr size_t expiries_per_step = 128;

}  // namespace

void Reassembly::begin(const Key& key, const MadBytes& first, const rdmadev_mad_address& source,
                       const Ticket& ticket, Time now) {
  auto message = std::make_unique<Message>(Message{.head = first, .source = source});
  message->header_size = wire::mad_class::header_size(key.mgmt_class);
  message->data_offset = geometry_.mad_offset + message->header_size;
  message->segments = std::make_unique<Segments>(pool_);
  message->segments->account = &counters_.reassembly_bytes;
  Transfer& transfer =
      transfers_.emplace(key, Transfer{RmppReceiver{std::move(message)}, ticket, now, now})
          .first->second;
  checks_.emplace(transfer.check_time = deadline_of(transfer), key);
  by_ticket_.emplace(ticket.agent, ticket.wr_id, key);
}

std::optional<bool> Reassembly::take_segment(const Key& key, Header mad, std::byte* buffer,
                                             const rdmadev_mad_address& source, Time now) {
  const auto place = transfers_.find(key);
  if (place == transfers_.end()) [[unlikely]] {
    const auto finished = finished_.find(key);
    if (finished == finished_.end()) {
      return std::nullopt;
    }
    ++counters_.rmpp_duplicate_segments;
    outbox_.post(ack_for(mad, finished->second.segments, finished->second.window_last), source,
                 now);
    return false;
  }

  Transfer& transfer = place->second;
  const RmppReceiver::Outcome outcome = transfer.receiver.take(mad, buffer, limits);
  if (!outcome) [[unlikely]] {
    refuse(place, ending_for(outcome.error()), now);
    return false;
  }
  if (now - std::exchange(transfer.heard_time, now) > slow_resend) [[unlikely]] {
    transfer.receiver.look_past_gaps();
  }
  counters_.rmpp_duplicate_segments += *outcome == RmppReceiver::Verdict::duplicate ? 1 : 0;
  if (transfer.receiver.complete()) {
    complete(place, now);
  } else if (!std::exchange(transfer.touched, true)) {
    touched_.push_back(key);
  }
  return *outcome == RmppReceiver::Verdict::kept;
}

// The transfers share half of the receive queue.
uint32_t Reassembly::window() const {
  return std::clamp(geometry_.receive_depth / 2 / transfers_.size(), least_window, widest_window);
}

void Reassembly::acknowledge_burst(Time now) {
  for (const Key& key : touched_) {
    if (const auto place = transfers_.find(key); place != transfers_.end()) {
      RmppReceiver& receiver = place->second.receiver;
      place->second.touched = false;
      for (unsigned due = receiver.acks_due(now); due > 0; --due) {
        outbox_.post(receiver.ack(window()), receiver.message().source, now);
      }
    }
  }
  touched_.clear();
}

void Reassembly::complete(Place place, Time now) {
  const Key& key = place->first;
  Transfer& transfer = place->second;
  const MadBytes ack = transfer.receiver.ack(0);
  outbox_.post(ack, transfer.receiver.message().source, now);
  finished_[key] = {transfer.receiver.in_order(), header_of(ack).get(MadHeader::length_or_window),
                    1, now + finished_lifetime};
  expiries_.emplace_back(now + finished_lifetime, key);
  ++counters_.rmpp_received;
  Event& event = events_.emplace_back(done(transfer.ticket, {}, transfer.receiver.finish()));
  event.type = key.response ? RDMADEV_MAD_EVENT_DONE : RDMADEV_MAD_EVENT_MESSAGE;
  erase(place);
}

bool Reassembly::end_transfer(const Key& key, Ending ending) {
  const auto place = transfers_.find(key);
  if (place == transfers_.end()) {
    return false;
  }
  end(place, ending);
  return true;
}

bool Reassembly::set_reply_window(const Key& request, uint32_t window_last) {
  const auto finished = finished_.find(request);
  if (finished == finished_.end()) {
    return false;
  }
  finished->second.reply_window = std::max(window_last, 1U);
  return true;
}

uint32_t Reassembly::reply_window(const Key& request) const {
  const auto finished = finished_.find(request);
  return finished == finished_.end() ? 1 : finished->second.reply_window;
}

size_t Reassembly::cancel(AgentId agent, std::optional<uint64_t> wr_id, Time now) {
  size_t count = 0;
  for (auto next = by_ticket_.lower_bound({agent, wr_id.value_or(0), Key{}});
       next != by_ticket_.end();) {
    const auto [owner, own_wr_id, key] = *next++;
    if (owner != agent || wr_id.value_or(own_wr_id) != own_wr_id) {
      break;
    }
    if (!wr_id || key.response) {
      refuse(transfers_.find(key), {ECANCELED, RmppStatus::unspecified}, now);
      ++count;
    }
  }
  return count;
}

void Reassembly::end_all(Ending ending) {
  while (!transfers_.empty()) {
    end(transfers_.begin(), ending);
  }
}

// A response also ends when its sender has been silent for as long as the request would wait.
Time Reassembly::deadline_of(const Transfer& transfer) const {
  const Time total = transfer.start_time + limits.transfer_timeout +
                     transfer.receiver.in_order() * time_per_segment;
  const Ticket& ticket = transfer.ticket;
  return ticket.timeout == Duration{}
             ? total
             : std::min(total,
                        transfer.heard_time + time_for_tries(ticket.timeout, ticket.retries));
}

bool Reassembly::step(Time now) {
  size_t count = 0;
  for (; count < expiries_per_step && !checks_.empty() && checks_.begin()->first <= now; ++count) {
    const auto place = transfers_.find(checks_.begin()->second);
    if (const Time deadline = deadline_of(place->second); deadline > now) {
      checks_.erase(checks_.begin());
      checks_.emplace(place->second.check_time = deadline, place->first);
    } else {
      ++counters_.timeouts;
      refuse(place, {ETIMEDOUT, RmppStatus::total_time_too_long}, now);
    }
  }
  for (; count < expiries_per_step && !expiries_.empty() &&
         (expiries_.front().first <= now || expiries_.size() > max_finished);
       ++count, expiries_.pop_front()) {
    const auto finished = finished_.find(expiries_.front().second);
    if (finished != finished_.end() && finished->second.expiry == expiries_.front().first) {
      finished_.erase(finished);
    }
  }
  return count != 0;
}

void Reassembly::refuse(Place place, Ending ending, Time now) {
  const Message& message = place->second.receiver.message();
  ++(ending.code == ENOBUFS ? counters_.rmpp_stops : counters_.rmpp_aborts);
  outbox_.post(refusal_for(header_of(message.head), ending.rmpp_status), message.source, now);
  end(place, ending);
}

void Reassembly::end(Place place, Ending ending) {
  if (place->first.response) {
    events_.push_back(done(place->second.ticket, ending));
  }
  erase(place);
}

void Reassembly::erase(Place place) {
  checks_.erase({place->second.check_time, place->first});
  by_ticket_.erase({place->second.ticket.agent, place->second.ticket.wr_id, place->first});
  transfers_.erase(place);
}

}  // namespace rdmadev::mad
