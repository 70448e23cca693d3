#include "lib/mad/outbox.hpp"

#include <algorithm>

#include "lib/base/log.hpp"
#include "lib/mad/directed_route.hpp"

namespace rdmadev::mad {
namespace {

constexpr size_t max_posts = 65536;
constexpr size_t segments_per_turn = 32;
constexpr size_t sends_per_step = 64;
constexpr Duration longest_ack_timeout = std::chrono::seconds{2};
// For a single MAD to get onto the channel, if it has no timeout of its own.
constexpr Duration longest_queueing = std::chrono::seconds{10};

}  // namespace

Result<> Outbox::add(Outgoing outgoing, uint32_t window_last, Time now) {
  if (reserve::is_low()) {
    return tl::unexpected(Error{ENOMEM});
  }
  const Header header = header_of(outgoing.mad);
  Hop hop = Hop::link;
  if (class_of(header) == wire::mad_class::subnet_directed) {
    hop = leave_port(outgoing.mad, channel_.port_number());
  }
  if (hop == Hop::invalid) {
    return fail(EINVAL, "the directed route does not start at port {}, or its hop pointer is wrong",
                channel_.port_number());
  }
  outgoing.to.qp_num =
      wire::mad_class::is_subnet(class_of(header)) ? 0 : std::max(outgoing.to.qp_num, 1U);
  if (resolver_) {
    outgoing.to.path.dlid = 0;
  }
  const Key key = Key::of(header, outgoing.to);
  const Id id{outgoing.ticket.agent, outgoing.ticket.wr_id, serial_++};
  Send& send = sends_.emplace(id, Send{std::move(outgoing), id, key}).first->second;
  const Ticket& ticket = send.ticket;
  posts_ += ticket.agent == no_agent ? 1 : 0;
  send.local = hop == Hop::local;
  send.awaits_response = !key.response && ticket.timeout != Duration{};
  send.retries_left = send.awaits_response ? ticket.retries : 0;
  if (send.awaits_response || send.rmpp) {
    tracked_.emplace(key, &send);
  }
  if (send.rmpp) {
    const bool own = ticket.timeout != Duration{} && ticket.timeout < longest_ack_timeout;
    send.rmpp->start(window_last, own ? ticket.timeout : longest_ack_timeout, ticket.retries, now);
  }
  set_deadline(send, send.rmpp ? send.rmpp->deadline()
                               : now + (send.awaits_response ? ticket.timeout : longest_queueing));
  enqueue(send, now);
  return {};
}

void Outbox::post(const MadBytes& mad, const rdmadev_mad_address& to, Time now) {
  if (posts_ >= max_posts || !add({mad, to}, 0, now)) {
    ++counters_.dropped;
  }
}

Outbox::Send* Outbox::find(const Id& id) {
  const auto found = sends_.find(id);
  return found == sends_.end() ? nullptr : &found->second;
}

Outbox::Send* Outbox::find(const Key& key) const {
  const auto found = tracked_.lower_bound(key);
  return found == tracked_.end() || found->first != key ? nullptr : found->second;
}

const Ticket* Outbox::waiting(const Key& request) const {
  const Send* send = find(request);
  return send != nullptr && send->awaits_response ? &send->ticket : nullptr;
}

bool Outbox::is_transferring(const Key& key) const {
  const Send* send = find(key);
  return send != nullptr && send->rmpp && !send->rmpp->complete();
}

Ticket Outbox::hand_over(const Key& request) {
  Send& send = *find(request);
  const Ticket ticket = send.ticket;
  erase(send);
  return ticket;
}

bool Outbox::take_ack(const Key& key, Header ack, Time now) {
  Send* const send = find(key);
  if (send == nullptr || !send->rmpp) {
    return false;
  }
  RmppSender& rmpp = *send->rmpp;
  const bool was_complete = rmpp.complete();
  const uint32_t segment = ack.get(MadHeader::segment);
  if (!rmpp.acknowledge(segment, ack.get(MadHeader::length_or_window), now)) {
    abort(*send, ending_for(RmppStatus::segment_too_big), now);
  } else if (!rmpp.complete()) {
    set_deadline(*send, rmpp.deadline());
    if (rmpp.has_work()) {
      enqueue(*send, now);
    }
  } else if (!send->awaits_response) {
    ++counters_.rmpp_sent;
    end(*send, {});
  } else {
    if (!was_complete) {
      ++counters_.rmpp_sent;
      set_deadline(*send, now + time_for_tries(send->ticket.timeout, send->ticket.retries));
    }
    // The ACK of segment 0 reverses a double-sided transfer, as in Linux's ack_ds_ack().
    post(ack_for(ack, 0, 1), send->to, now);
  }
  return true;
}

bool Outbox::end_transfer(const Key& key, Ending ending) {
  const bool transferring = is_transferring(key);
  if (transferring) {
    end(*find(key), ending);
  }
  return transferring;
}

size_t Outbox::cancel(AgentId agent, std::optional<uint64_t> wr_id, Time now) {
  size_t count = 0;
  for (auto next = sends_.lower_bound({agent, wr_id.value_or(0), 0});
       next != sends_.end() && next->first.agent == agent &&
       wr_id.value_or(next->first.wr_id) == next->first.wr_id;
       ++count) {
    Send& send = (next++)->second;
    const bool transferring = send.rmpp && !send.rmpp->complete();
    abort(send, {ECANCELED, transferring ? RmppStatus::unspecified : RmppStatus::normal}, now);
  }
  return count;
}

void Outbox::end_all(Ending ending) {
  while (!sends_.empty()) {
    end(sends_.begin()->second, ending);
  }
}

std::optional<MadBytes> Outbox::take_local() {
  if (local_.empty()) {
    return std::nullopt;
  }
  const MadBytes smp = local_.front();
  local_.pop_front();
  return smp;
}

void Outbox::enqueue(Send& send, Time now) {
  if (std::exchange(send.queued, true)) {
    return;
  }
  if (resolver_ && std::to_array(send.to.path.dmac) == wire::Mac{}) {
    // It stays behind earlier sends to that peer.
    const wire::Gid peer = std::to_array(send.to.path.dgid.raw);
    if (unresolved_.contains(peer) || resolver_(send.to.path, now) != net::Resolution::done) {
      unresolved_[peer].push_back(send.id);
      return;
    }
  }
  (send.to.qp_num == 0 ? for_qp0_ : for_qp1_).push_back(send.id);
}

// One peer a step, in turn.
bool Outbox::resolve(Time now) {
  if (unresolved_.empty()) {
    return false;
  }
  auto peer = unresolved_.upper_bound(last_resolved_);
  peer = peer == unresolved_.end() ? unresolved_.begin() : peer;
  last_resolved_ = peer->first;
  reserve::Deque<Id>& ids = peer->second;
  size_t count = 0;
  for (; count < sends_per_step && !ids.empty(); ++count, ids.pop_front()) {
    Send* const send = find(ids.front());
    if (send == nullptr) {
      continue;
    }
    const net::Resolution resolution = resolver_(send->to.path, now);
    if (resolution == net::Resolution::pending) {
      break;
    }
    if (resolution == net::Resolution::done) {
      for_qp1_.push_back(send->id);
    } else {
      end(*send, {EHOSTUNREACH});
    }
  }
  if (ids.empty()) {
    unresolved_.erase(peer);
  }
  return count != 0;
}

bool Outbox::step(Time now) {
  bool worked = resolve(now);
  worked |= transmit(for_qp0_, now);
  worked |= transmit(for_qp1_, now);
  for (size_t count = 0;
       count < sends_per_step && !deadlines_.empty() && deadlines_.begin()->first <= now; ++count) {
    expire(*find(deadlines_.begin()->second), now);
    worked = true;
  }
  return worked;
}

bool Outbox::transmit(reserve::Deque<Id>& queue, Time now) {
  const uint64_t before = counters_.sent;
  size_t turns = 0;
  for (; turns < sends_per_step && counters_.sent - before < sends_per_step && !queue.empty();
       ++turns, queue.pop_front()) {
    Send* const send = find(queue.front());
    if (send == nullptr) {
      continue;
    }
    const Result<bool> had_room = catch_bad_alloc([&] { return transmit(*send, now); });
    if (!had_room && had_room.error().code == ENOMEM) {
      break;  // a later step tries again
    }
    if (!had_room) {
      // An event carries only the errno, so log the text. Not for post(), which a peer can trigger.
      if (send->ticket.agent != no_agent) {
        log(LogLevel::warning, "a MAD was not sent: {}", had_room.error().message);
      }
      end(*send, {had_room.error().code});
      continue;
    }
    if (!*had_room) {
      break;
    }
    send->queued = false;
    if (send->rmpp) {
      if (send->rmpp->has_work()) {
        enqueue(*send, now);
      }
    } else if (send->awaits_response) {
      set_deadline(*send, now + send->ticket.timeout);
    } else {
      end(*send, {});
    }
  }
  return turns != 0;
}

Result<bool> Outbox::transmit(Send& send, Time now) {
  if (send.local) {
    local_.push_back(send.mad);
    return true;
  }
  if (!send.rmpp) {
    const OutgoingMad whole{.header = send.mad};
    const size_t taken = RDMADEV_TRY(channel_.send(send.to, {&whole, 1}));
    counters_.sent += taken;
    return taken != 0;
  }
  std::array<std::array<std::byte, 64>, segments_per_turn> headers;
  std::array<OutgoingMad, segments_per_turn> mads;
  const size_t ready = send.rmpp->prepare(send.mad, headers, mads);
  if (ready == 0) {
    return true;
  }
  const size_t taken = RDMADEV_TRY(channel_.send(send.to, std::span{mads}.first(ready)));
  counters_.sent += taken;
  counters_.rmpp_resent_segments += send.rmpp->sent(taken, counters_.sent, now);
  set_deadline(send, send.rmpp->deadline());
  return taken != 0;
}

void Outbox::set_deadline(Send& send, Time deadline) {
  if (deadline != send.deadline) {
    deadlines_.erase({send.deadline, send.id});
    deadlines_.emplace(send.deadline = deadline, send.id);
  }
}

void Outbox::expire(Send& send, Time now) {
  const bool transferring = send.rmpp && !send.rmpp->complete();
  // A request that RMPP has delivered is not sent again: its deadline covered the retries.
  if (transferring ? !send.rmpp->resend(now) : send.rmpp || send.retries_left-- == 0) {
    ++counters_.timeouts;
    abort(send, {ETIMEDOUT, transferring ? RmppStatus::too_many_retries : RmppStatus::normal}, now);
    return;
  }
  ++counters_.retries;
  set_deadline(send, transferring ? send.rmpp->deadline() : now + send.ticket.timeout);
  enqueue(send, now);
}

void Outbox::abort(Send& send, Ending ending, Time now) {
  if (ending.rmpp_status != RmppStatus::normal) {
    ++counters_.rmpp_aborts;
    post(turned_round(refusal_for(header_of(send.mad), ending.rmpp_status)), send.to, now);
  }
  end(send, ending);
}

void Outbox::end(Send& send, Ending ending) {
  if (send.ticket.agent != no_agent) {
    events_.push_back(done(send.ticket, ending));
  } else if (ending.code != 0) {
    ++counters_.dropped;
  }
  erase(send);
}

void Outbox::erase(Send& send) {
  if (send.awaits_response || send.rmpp) {
    const auto [first, last] = tracked_.equal_range(send.key);
    tracked_.erase(std::find_if(first, last, [&](auto& entry) { return entry.second == &send; }));
  }
  posts_ -= send.ticket.agent == no_agent ? 1 : 0;
  deadlines_.erase({send.deadline, send.id});
  sends_.erase(Id{send.id});
}

}  // namespace rdmadev::mad
