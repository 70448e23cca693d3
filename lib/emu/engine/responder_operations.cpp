// Executes a request that has the expected PSN: SEND, WRITE, READ or atomic.
#include "lib/emu/engine/queue_pair.hpp"

namespace rdmadev::emu {
namespace {

using wire::Kind;

Segment target_of(const wire::Packet& request) {
  const wire::Reth reth = request.reth();
  return {reth.address, reth.length, reth.key};
}

ReceiveOpcode receive_opcode_of(const wire::OpcodeTraits& traits) {
  if (traits.kind == Kind::write) {
    return ReceiveOpcode::write_immediate;
  }
  if (traits.invalidate) {
    return ReceiveOpcode::send_invalidate;
  }
  return traits.immediate ? ReceiveOpcode::send_immediate : ReceiveOpcode::send;
}

uint64_t atomic_outcome(const wire::Packet& request, uint64_t original) {
  const uint64_t operand = request.atomic_operands().swap_or_add;
  const uint64_t difference = original ^ request.atomic_operands().compare;
  switch (wire::operation_of(request.opcode())) {
    case wire::Operation::fetch_add:
      return original + operand;
    case wire::Operation::compare_swap:
      return difference == 0 ? operand : original;
    case wire::Operation::masked_compare_swap: {
      const wire::AtomicMasks masks = request.atomic_masks();
      const uint64_t swapped = (difference & masks.compare) == 0 ? masks.swap.value() : 0;
      return (original & ~swapped) | (operand & swapped);
    }
    default: {
      // Each field's top bit is added apart, so that no carry leaves the field.
      const uint64_t tops = request.atomic_masks().compare;
      return ((original & ~tops) + (operand & ~tops)) ^ ((original ^ operand) & tops);
    }
  }
}

}  // namespace

// The expected PSN advances only on `done`, so any other packet can be retried.
Responder::Verdict Responder::execute(const wire::Packet& request) {
  if (!is_well_formed(request)) [[unlikely]] {
    return Verdict::invalid_request;
  }
  const wire::OpcodeTraits traits = request.traits;
  if (traits.first) {
    pd_ = qp_.settings().pd;
    message_length_ = 0;
    if (qp_.service() == wire::Service::xrc) {
      const auto pd = qp_.queues().xrc_srq_pd(request.xrc_srq());
      if (!pd) {
        return Verdict::invalid_request;
      }
      pd_ = *pd;
    }
  }
  const Verdict verdict = traits.kind == Kind::write  ? execute_write(request)
                          : traits.kind == Kind::send ? execute_send(request)
                          : traits.kind == Kind::read ? execute_read(request)
                                                      : execute_atomic(request);
  if (verdict == Verdict::done) [[likely]] {
    const uint32_t psns =
        traits.kind == Kind::read ? qp_.packets_for(request.reth().length) : request.count;
    expected_psn_ = (expected_psn_ + psns) & wire::mask24;
    message_kind_ = traits.last ? Kind::reserved : traits.kind;
    msn_ += traits.last;
    qp_.engine().counters().requests_received += traits.last;
    qp_.counters().requests[static_cast<size_t>(traits.kind)] += traits.last;
  }
  return verdict;
}

bool Responder::is_well_formed(const wire::Packet& request) const {
  const wire::OpcodeTraits traits = request.traits;
  if (traits.kind == Kind::reserved ||
      message_kind_ != (traits.first ? Kind::reserved : traits.kind)) {
    return false;
  }
  const size_t size = request.payload.size();
  if (traits.kind == Kind::read || traits.kind == Kind::atomic) {
    return size == 0;
  }
  const size_t room = size_t{request.count} * qp_.settings().mtu;
  return traits.last ? size <= room && (traits.first || size != 0) : size == room;
}

Responder::Verdict Responder::execute_send(const wire::Packet& request) {
  const wire::OpcodeTraits traits = request.traits;
  std::span<const std::byte> data = request.payload;
  if (traits.first) {
    if (const Verdict verdict = take_receive(request); verdict != Verdict::done) [[unlikely]] {
      return verdict;
    }
    if (taken_ == Take::rendezvous) [[unlikely]] {
      return start_rendezvous(request);
    }
    data = data.subspan(std::min<size_t>(receive_->skip, data.size()));
  }
  const uint64_t length = uint64_t{message_length_} + data.size();
  if (length > receive_capacity_) [[unlikely]] {
    return Verdict::too_long;
  }
  if (traits.invalidate && !may_invalidate(request.immediate())) [[unlikely]] {
    return Verdict::invalidation_denied;
  }
  const bool goes_inline = traits.first && traits.last && length <= receive_->inline_limit;
  if (!goes_inline &&
      !qp_.protection(receive_->pd).scatter(receive_->segments.view(), message_length_, data))
      [[unlikely]] {
    return Verdict::bad_receive_key;
  }
  message_length_ = static_cast<uint32_t>(length);
  if (traits.last) {
    if (traits.invalidate) {
      qp_.engine().invalidate(request.immediate());
    }
    ReceiveCompletion completion = completion_for(request);
    if (goes_inline) {
      completion.inline_data = data;
    }
    complete_receive(completion);
  }
  return Verdict::done;
}

[[gnu::noinline]] Responder::Verdict Responder::start_rendezvous(wire::Packet request) {
  if (!request.traits.last || request.count != 1 || request.traits.invalidate ||
      qp_.service() != wire::Service::rc) {
    return Verdict::invalid_request;
  }
  if (receive_->rendezvous.length > receive_capacity_) {
    return Verdict::too_long;
  }
  holds_receive_ = false;
  qp_.requester().add_rendezvous(*receive_, completion_for(request));
  return Verdict::done;
}

bool Responder::may_invalidate(uint32_t key) const {
  const MemoryKey* record = qp_.engine().keys().find(key);
  return record != nullptr && record->remote_invalidate && qp_.protection(pd_).owns(*record);
}

Responder::Verdict Responder::execute_write(const wire::Packet& request) {
  const wire::OpcodeTraits traits = request.traits;
  const auto size = static_cast<uint32_t>(request.payload.size());
  if (traits.first) {
    target_ = target_of(request);
  }
  if ((qp_.settings().remote_rights & rights::remote_write) == 0 ||
      target_.length > max_message_size ||
      (traits.last ? size != target_.length : size >= target_.length)) [[unlikely]] {
    return Verdict::invalid_request;
  }
  const Protection protection = qp_.protection(pd_);
  // The whole message is checked before its first byte lands, and before it takes a receive.
  if (((traits.first && !traits.last) || request.count > 1) &&
      !protection.allows(target_, rights::remote_write)) {
    return Verdict::access_denied;
  }
  if (traits.immediate) {
    if (const Verdict verdict = take_receive(request); verdict != Verdict::done) [[unlikely]] {
      return verdict;
    }
  }
  if (!protection.write({target_.address, size, target_.key}, rights::remote_write,
                        request.payload.data())) [[unlikely]] {
    return Verdict::access_denied;
  }
  target_.address += size;
  target_.length -= size;
  message_length_ += size;
  if (traits.immediate) {
    complete_receive(completion_for(request));
  }
  return Verdict::done;
}

Responder::Verdict Responder::execute_read(const wire::Packet& request) {
  const Segment source = target_of(request);
  if ((qp_.settings().remote_rights & rights::remote_read) == 0 || !has_room_for_reply() ||
      source.length > max_message_size) [[unlikely]] {
    return Verdict::invalid_request;
  }
  if (!qp_.protection(pd_).allows(source, rights::remote_read)) [[unlikely]] {
    return Verdict::access_denied;
  }
  add_reply(Kind::read, source, qp_.packets_for(source.length));
  return Verdict::done;
}

[[gnu::noinline]] Responder::Verdict Responder::execute_atomic(wire::Packet request) {
  Segment target = target_of(request);
  target.length = sizeof(uint64_t);
  if ((qp_.settings().remote_rights & rights::remote_atomic) == 0 || !has_room_for_reply() ||
      target.address % target.length != 0) {
    return Verdict::invalid_request;
  }
  const MemoryKey* key = qp_.protection(pd_).check(target, rights::remote_atomic);
  const auto memory = key == nullptr ? std::span<std::byte>{}
                                     : qp_.engine().keys().map(*key, target.address - key->start,
                                                               target.length, DmaDirection::write);
  if (memory.empty()) {
    return Verdict::access_denied;
  }
  // A key may put an aligned address on memory that is not.
  if (memory.size() != target.length ||
      reinterpret_cast<uintptr_t>(memory.data()) % target.length != 0) {
    return Verdict::invalid_request;
  }
  uint64_t& word = *reinterpret_cast<uint64_t*>(memory.data());
  uint64_t original = 0;
  if (!survives([&] {
        copy_user_bytes(reinterpret_cast<std::byte*>(&original), memory.data(), sizeof original);
        while (!exchange_user_word(word, original, atomic_outcome(request, original))) {
        }
      })) {
    return Verdict::access_denied;
  }
  qp_.protection(pd_).count_access(rights::remote_atomic, target.length);
  add_reply(Kind::atomic, {.address = original}, 1);
  return Verdict::done;
}

// A new reply takes the place of the oldest, which must have been sent.
bool Responder::has_room_for_reply() const {
  const unsigned depth = qp_.settings().responder_depth;
  return depth != 0 && (replies_.size() < depth || replies_[replies_.end() - depth].served);
}

void Responder::add_reply(Kind kind, const Segment& source, uint32_t packets) {
  while (replies_.size() >= qp_.settings().responder_depth) {
    replies_.pop();
  }
  reply_cursor_ = std::max(reply_cursor_, replies_.begin());
  replies_.push() = {.kind = kind,
                     .first_psn = expected_psn_,
                     .packets = packets,
                     .msn = msn_ + 1,
                     .pd = pd_,
                     .source = source,
                     .next_psn = expected_psn_,
                     .packets_left = packets,
                     .opens = true};
}

Responder::Verdict Responder::take_receive(const wire::Packet& request) {
  // A receive is left over from a dropped UC message, or from joined packets that were refused.
  if (holds_receive_) {
    return taken_ == Take::malformed ? Verdict::malformed_receive : Verdict::done;
  }
  if (!receive_) [[unlikely]] {
    receive_ = std::make_unique<ReceiveWqe>();
  }
  receive_->skip = receive_->inline_limit = 0;
  const size_t shown = request.traits.kind != Kind::send ? 0
                       : request.count == 1              ? request.payload.size()
                                                         : qp_.settings().mtu;
  const Arrival arrival{.payload = request.payload.first(shown),
                        .xrc_srq = qp_.service() == wire::Service::xrc ? request.xrc_srq() : 0,
                        .whole = request.traits.last && request.count == 1};
  const Take take = qp_.queues().take_receive(arrival, *receive_);
  if (take == Take::empty) [[unlikely]] {
    return Verdict::not_ready;
  }
  holds_receive_ = true;
  taken_ = take;
  if (take == Take::malformed) [[unlikely]] {
    return Verdict::malformed_receive;
  }
  receive_capacity_ = std::min<uint64_t>(total_length(receive_->segments.view()), max_message_size);
  return Verdict::done;
}

ReceiveCompletion Responder::completion_for(const wire::Packet& request) const {
  const bool has_imm_or_rkey = request.traits.immediate || request.traits.invalidate;
  return {.cookie = receive_->cookie,
          .status = Status::success,
          .opcode = receive_opcode_of(request.traits),
          .solicited = request.solicited(),
          .length = message_length_,
          .immediate = has_imm_or_rkey ? request.immediate() : 0,
          .source = source_of(request, qp_.is_datagram() ? request.deth().source_qp & wire::mask24
                                                         : qp_.settings().remote_qp)};
}

void Responder::complete_receive(const ReceiveCompletion& completion) {
  holds_receive_ = false;
  qp_.queues().complete_receive(completion);
}

[[gnu::noinline]] void Responder::fail_receive(Status status) {
  complete_receive({.cookie = receive_->cookie, .status = status});
}

}  // namespace rdmadev::emu
