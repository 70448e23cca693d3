// The responder's PSN checks, and its ACKs, NAKs and responses. Compare check_psn() and
// duplicate_request() in Linux's rxe_resp.c.
#include "lib/emu/engine/queue_pair.hpp"

namespace rdmadev::emu {
namespace {

namespace syndrome = wire::syndrome;
using wire::Kind;
using wire::mask24;
using wire::Operation;
using wire::psn_distance;

Be32 aeth(uint8_t code, uint32_t msn) { return uint32_t{code} << 24 | (msn & mask24); }

Operation read_response(bool first, bool last) {
  if (first) {
    return last ? Operation::read_response_only : Operation::read_response_first;
  }
  return last ? Operation::read_response_last : Operation::read_response_middle;
}

}  // namespace

void Responder::receive(const wire::Packet& request, wire::Service service) {
  if (is_reliable(service)) [[likely]] {
    receive_reliable(request);
  } else if (request.traits.kind == Kind::reserved) {
    ++qp_.engine().counters().malformed;
  } else if (service == wire::Service::ud) {
    receive_datagram(request);
  } else {
    receive_unreliable(request);
  }
}

void Responder::receive_reliable(const wire::Packet& request) {
  if (failure_ != Verdict::done) [[unlikely]] {
    return;
  }
  const uint32_t psn = request.psn();
  if (psn != expected_psn_) [[unlikely]] {
    if (psn_distance(expected_psn_, psn) > 0) {
      on_gap(psn);
    } else {
      on_duplicate(request);
    }
    return;
  }
  const Verdict verdict = execute(request);
  if (verdict == Verdict::not_ready) [[unlikely]] {
    ++qp_.counters().out_of_buffer;
    queue_ack(syndrome::kind_rnr | (qp_.settings().min_rnr_timer & syndrome::value_mask), psn);
    nak_was_queued_ = true;
    last_dropped_psn_ = psn;
    return;
  }
  if (verdict != Verdict::done) [[unlikely]] {
    refuse(verdict, psn);
    return;
  }
  const bool replied = request.traits.kind == Kind::read || request.traits.kind == Kind::atomic;
  const bool overtook_nak = std::exchange(nak_was_queued_, false) && ack_due_;
  if (overtook_nak && psn_distance(expected_psn_, last_dropped_psn_) >= 0) [[unlikely]] {
    // This packet was only reordered, but those dropped after the gap must still be resent.
    queue_ack(syndrome::sequence_error, expected_psn_);
    nak_was_queued_ = true;
  } else if (replied) {
    ack_due_ = false;
  } else {
    acknowledge(request);
  }
}

bool Responder::receive_joined(const wire::Packet& request) {
  if (qp_.is_datagram() || failure_ != Verdict::done || request.psn() != expected_psn_ ||
      nak_was_queued_ || execute(request) != Verdict::done) [[unlikely]] {
    return false;
  }
  if (qp_.is_reliable()) {
    acknowledge(request);
  }
  return true;
}

void Responder::acknowledge(const wire::Packet& request) {
  if (ack_due_ || request.ack_requested()) {
    queue_ack(syndrome::ack, expected_psn_ - 1);
  }
}

void Responder::on_gap(uint32_t psn) {
  ++qp_.counters().out_of_sequence;
  if (!std::exchange(nak_was_queued_, true)) {
    queue_ack(syndrome::sequence_error, expected_psn_);
    last_dropped_psn_ = psn;
  } else if (psn_distance(last_dropped_psn_, psn) > 0) {
    last_dropped_psn_ = psn;
  }
}

[[gnu::noinline]] void Responder::on_duplicate(wire::Packet request) {
  ++qp_.counters().duplicate_requests;
  const uint32_t psn = request.psn();
  const Kind kind = request.traits.kind;
  if (kind == Kind::send || kind == Kind::write) {
    // An ACK that went past a later READ would tell the requester that its data was lost.
    const bool before_reply =
        !replies_.empty() && psn_distance(psn, replies_[replies_.end() - 1].first_psn) > 0 &&
        psn_distance(replies_[replies_.end() - 1].first_psn, expected_psn_) > 0;
    const uint32_t ack_psn = before_reply ? psn : expected_psn_ - 1;
    if (!ack_due_ || (syndrome_ == syndrome::ack && psn_distance(ack_psn_, ack_psn) > 0)) {
      queue_ack(syndrome::ack, ack_psn);
    }
    return;
  }
  for (uint64_t serial = replies_.end(); serial-- != replies_.begin();) {
    Reply& reply = replies_[serial];
    const uint32_t skipped = (psn - reply.first_psn) & mask24;
    if (reply.kind != kind || skipped >= reply.packets) {
      continue;
    }
    // A duplicate READ is executed again. A duplicate atomic gets its saved result.
    if (kind == Kind::read) {
      const wire::Reth reth = request.reth();
      if (qp_.packets_for(reth.length) > reply.packets - skipped) {
        return;
      }
      reply.source = {reth.address, reth.length, reth.key};
    }
    reply.next_psn = psn;
    reply.packets_left = qp_.packets_for(reply.source.length);
    reply.opens = true;
    reply_cursor_ = std::min(reply_cursor_, serial);
    return;
  }
}

// A message with a packet missing is dropped in silence, and the next one reuses its receive.
void Responder::receive_unreliable(const wire::Packet& request) {
  if (request.psn() != expected_psn_) {
    ++qp_.counters().out_of_sequence;
    message_kind_ = Kind::reserved;
    expected_psn_ = request.psn();
  }
  if (request.traits.first) {
    message_kind_ = Kind::reserved;
  }
  const Verdict verdict = execute(request);
  if (verdict == Verdict::done) [[likely]] {
    return;
  }
  message_kind_ = Kind::reserved;
  expected_psn_ = (expected_psn_ + 1) & mask24;
  if (verdict == Verdict::not_ready) {
    ++qp_.counters().out_of_buffer;
  } else if (verdict == Verdict::too_long) {
    fail_receive(Status::local_length);
  } else if (verdict == Verdict::bad_receive_key || verdict == Verdict::malformed_receive) {
    failure_ = verdict;
    report_failure();
  }
}

void Responder::receive_datagram(const wire::Packet& request) {
  ++qp_.engine().counters().requests_received;
  const uint32_t qkey = qp_.type() == QpType::gsi ? wire::gsi_qkey : qp_.settings().qkey;
  if (request.deth().qkey != qkey && qp_.type() != QpType::smi) {
    ++qp_.engine().counters().bad_qkey;
    return;
  }
  Verdict verdict = take_receive(request);
  if (verdict == Verdict::not_ready) {
    ++qp_.counters().out_of_buffer;
    return;
  }
  if (verdict == Verdict::done) {
    // The receive begins with room for a GRH.
    const size_t length = sizeof(wire::Grh) + request.payload.size();
    const auto segments = receive_->segments.view();
    const Protection protection = qp_.protection(receive_->pd);
    if (length > receive_capacity_) {
      fail_receive(Status::local_length);
      return;
    }
    if (protection.allows_scatter(segments, 0, length) &&
        (request.network == Network::infiniband ||
         protection.scatter(segments, 0, wire::global_header_of(request))) &&
        protection.scatter(segments, sizeof(wire::Grh), request.payload)) {
      message_length_ = length;
      complete_receive(completion_for(request));
      return;
    }
    verdict = Verdict::bad_receive_key;
  }
  failure_ = verdict;
  report_failure();
}

void Responder::queue_ack(uint8_t code, uint32_t psn) {
  ack_due_ = true;
  syndrome_ = code;
  ack_psn_ = psn & mask24;
}

void Responder::refuse(Verdict verdict, uint32_t psn) {
  failure_ = verdict;
  if (verdict == Verdict::invalid_request || verdict == Verdict::too_long) {
    queue_ack(syndrome::invalid_request, psn);
  } else if (verdict == Verdict::access_denied || verdict == Verdict::invalidation_denied) {
    queue_ack(syndrome::remote_access, psn);
  } else {
    queue_ack(syndrome::remote_operation, psn);
  }
}

// Reports the error in the completion of the receive in use, or else by an event.
[[gnu::noinline]] void Responder::report_failure() {
  if (!holds_receive_) {
    qp_.queues().raise(failure_ == Verdict::access_denied ? QpEvent::access_violation
                                                          : QpEvent::invalid_request);
  } else if (failure_ == Verdict::too_long) {
    fail_receive(Status::local_length);
  } else if (failure_ == Verdict::access_denied) {
    fail_receive(Status::local_access);
  } else if (failure_ == Verdict::invalidation_denied) {
    fail_receive(Status::bind_error);
  } else if (failure_ == Verdict::bad_receive_key) {
    fail_receive(Status::local_protection);
  } else if (failure_ == Verdict::malformed_receive) {
    fail_receive(Status::local_qp_operation);
  } else {
    fail_receive(Status::remote_invalid_request);
  }
  qp_.enter_error();
}

[[gnu::flatten, gnu::hot, gnu::noinline]] Turn Responder::transmit(unsigned& budget) {
  if (!has_work()) {
    return Turn::idle;
  }
  const Route& route = qp_.route();
  if (route.tx_queue == nullptr) [[unlikely]] {
    reply_cursor_ = replies_.end();  // its address is gone, so the answers are lost
  }
  for (; reply_cursor_ != replies_.end(); ++reply_cursor_) {
    if (const Turn turn = send_reply(replies_[reply_cursor_], route, budget); turn != Turn::idle) {
      return turn;
    }
  }
  return ack_due_ ? send_ack(route, budget) : Turn::idle;
}

inline Turn Responder::send_reply(Reply& reply, const Route& route, unsigned& budget) {
  PacketWriter& writer = qp_.engine().writer();
  while (reply.packets_left != 0) {
    if (budget == 0) {
      return Turn::more;
    }
    const uint32_t wanted = std::min(reply.source.length, budget * route.mtu);
    if (!writer.claim(route, wanted)) [[unlikely]] {
      return Turn::link_full;
    }
    const uint32_t size = std::min(wanted, writer.largest_payload());
    const uint32_t count = qp_.packets_for(size);
    const bool first = std::exchange(reply.opens, false);
    const bool last = reply.packets_left == count;
    const bool atomic = reply.kind == Kind::atomic;
    const Segment part{reply.source.address, size, reply.source.key};
    const Operation operation = atomic ? Operation::atomic_acknowledge : read_response(first, last);
    PacketWriter::Draft packet = writer.start(route, qp_.bth(operation, reply.next_psn), size);
    if (first || last) {
      packet.add(aeth(syndrome::ack, reply.msn));
    }
    const Protection protection = qp_.protection(reply.pd);
    const std::byte* source =
        writer.prefers_source(packet) ? protection.view(part, rights::remote_read) : nullptr;
    if (atomic) {
      packet.add(Be64{reply.source.address});
    }
    const bool has_payload = atomic || source != nullptr ||
                             protection.read(part, rights::remote_read, packet.payload.data());
    if (!has_payload || !survives([&] { writer.finish(route, packet, source); })) [[unlikely]] {
      // The key may be gone by the time a duplicate READ comes, which must not fail the QP.
      reply.packets_left = 0;
      if (!reply.served) {
        refuse(Verdict::access_denied, reply.next_psn);
        reply_cursor_ = replies_.end() - 1;
        replies_[reply_cursor_].packets_left = 0;
      }
      return Turn::idle;
    }
    budget -= count;
    reply.packets_left -= count;
    reply.next_psn += count;
    reply.source.address += part.length;
    reply.source.length -= part.length;
  }
  reply.served = true;
  return Turn::idle;
}

Turn Responder::send_ack(const Route& route, unsigned& budget) {
  if (budget == 0) {
    return Turn::more;
  }
  if (route.tx_queue != nullptr) [[likely]] {
    PacketWriter& writer = qp_.engine().writer();
    if (!writer.claim(route, 0)) [[unlikely]] {
      return Turn::link_full;
    }
    PacketWriter::Draft packet = writer.start(route, qp_.bth(Operation::acknowledge, ack_psn_), 0);
    packet.add(aeth(syndrome_, msn_));
    writer.finish(route, packet);
    qp_.engine().note_ack();
  }
  --budget;
  ack_due_ = false;
  if (failure_ != Verdict::done) [[unlikely]] {
    report_failure();
  }
  return Turn::idle;
}

void Responder::flush() {
  ack_due_ = false;
  reply_cursor_ = replies_.end();
  if (holds_receive_) {
    fail_receive(Status::flushed);
  }
}

}  // namespace rdmadev::emu
