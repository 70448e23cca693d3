// From a WQE to its packets, and to its completion.
#include "lib/emu/engine/queue_pair.hpp"

namespace rdmadev::emu {
namespace {

using wire::Operation;

constexpr uint32_t atomic_size = sizeof(uint64_t);
constexpr uint64_t max_psns_in_flight = (wire::mask24 + 1) / 2;
constexpr uint64_t local_requests_per_packet = 8;  // what they weigh in a turn's budget
constexpr uint32_t use_own_qkey = 0x80000000;

// By SendOpcode: for a middle packet, a first, a last, and one that is both.
constexpr std::array<std::array<Operation, 4>, 10> operations = [] {
  using enum Operation;
  const auto sends = [](Operation last, Operation only) {
    return std::array{send_middle, send_first, last, only};
  };
  const auto writes = [](Operation last, Operation only) {
    return std::array{write_middle, write_first, last, only};
  };
  const auto always = [](Operation only) { return std::array{only, only, only, only}; };
  return std::array{sends(send_last, send_only),
                    sends(send_last_immediate, send_only_immediate),
                    sends(send_last_invalidate, send_only_invalidate),
                    writes(write_last, write_only),
                    writes(write_last_immediate, write_only_immediate),
                    always(read_request),
                    always(compare_swap),
                    always(fetch_add),
                    always(masked_compare_swap),
                    always(masked_fetch_add)};
}();

Operation operation_for(SendOpcode opcode, bool first, bool last) {
  return operations[to_underlying(opcode)][first + 2 * last];
}

void add_operands(wire::HeaderCursor& packet, const SendWqe& wqe) {
  using enum SendOpcode;
  const bool swaps = wqe.opcode == compare_swap || wqe.opcode == masked_compare_swap;
  packet.add(wire::AtomicOperands{wqe.swap_or_add, swaps ? wqe.compare : 0});
  if (wqe.opcode >= masked_compare_swap) {
    packet.add(wire::AtomicMasks{swaps ? wqe.swap_mask : 0, wqe.compare_mask});
  }
}

wire::Deth deth_for(const QueuePair& qp, const SendWqe& wqe) {
  if (qp.type() == QpType::smi) {
    return {0, 0};
  }
  const bool gsi = qp.type() == QpType::gsi;
  const uint32_t own_qkey = gsi ? wire::gsi_qkey : qp.settings().qkey;
  return {(wqe.qkey & use_own_qkey) != 0 ? own_qkey : wqe.qkey,
          gsi || qp.settings().sends_as_qp1 ? 1 : qp.number()};
}

// Datagrams for QP0 and QP1 are not bundled: the fabric reads them to track and route connections.
PacketWriter::Flow flow_to(uint32_t remote_qp) {
  return remote_qp <= 1 ? PacketWriter::never_bundled : remote_qp;
}

uint64_t length_of(const SendWqe& wqe) {
  return wqe.inline_data.size() + total_length(wqe.segments.view());
}

bool gather(const QueuePair& qp, const LoadedWqe& loaded, uint64_t offset,
            std::span<std::byte> to) {
  const SendWqe& wqe = loaded.wqe;
  if (offset < wqe.inline_data.size()) {
    const size_t size = std::min(wqe.inline_data.size() - offset, to.size());
    Protection::copy_in_order(to.data(), wqe.inline_data.data() + offset, size);
    offset += size;
    to = to.subspan(size);
  }
  return to.empty() ||
         qp.protection(loaded.pd).gather(wqe.segments.view(), offset - wqe.inline_data.size(), to);
}

}  // namespace

void Requester::start(uint32_t psn) { acked_psn_ = send_psn_ = sent_psn_ = free_psn_ = psn; }

void Requester::add_rendezvous(const ReceiveWqe& receive, const ReceiveCompletion& completion) {
  if (!rendezvous_) {
    rendezvous_ = std::make_unique<RendezvousQueue>(qp_.queues());
  }
  rendezvous_->add(receive, completion);
}

[[gnu::flatten, gnu::hot]] Turn Requester::transmit(unsigned& budget) {
  Pass pass{qp_.engine(), budget};
  // Only a response begins an RNR delay.
  for (bool goes_on = !timer_.in_rnr_delay(); goes_on && has_work();) {
    if (pass.budget == 0) {
      pass.turn = Turn::more;
      break;
    }
    if (send_psn_ - acked_psn_ >= window_ || (qp_.state() != QpState::rts && cursor_ == started_))
        [[unlikely]] {
      break;
    }
    if (cursor_ == requests_.end()) [[likely]] {
      goes_on = fetch() && advance_new(pass);
    } else {
      goes_on = advance_any(pass);
    }
  }
  if (sent_psn_ != acked_psn_ && !timer_.running()) {
    timer_.start(pass.engine.now(), qp_.settings().ack_timeout);
    qp_.wake_by(timer_.deadline());
  }
  budget = pass.budget;
  return pass.turn;
}

bool Requester::advance_new(Pass& pass) {
  using enum SendOpcode;
  const SendWqe& wqe = pass.engine.loaded().wqe;
  if (wqe.fence == Fence::none && length_of(wqe) <= qp_.longest_short_message()) [[likely]] {
    if (qp_.type() == QpType::rc) [[likely]] {
      if (wqe.opcode == write) {
        return advance({wire::Service::rc, write, true}, pass);
      }
      if (wqe.opcode == send) {
        return advance({wire::Service::rc, send, true}, pass);
      }
      if (wqe.opcode == read) {
        return advance({wire::Service::rc, read, true}, pass);
      }
    } else if (qp_.is_datagram() && wqe.opcode == send) {
      return advance({wire::Service::ud, send, true}, pass);
    }
  }
  return advance_any(pass);
}

[[gnu::flatten, gnu::hot, gnu::noinline]] bool Requester::advance_any(Pass& pass) {
  return advance({qp_.service(), requests_[cursor_].opcode, false}, pass);
}

// Starts the request at the cursor if need be, and sends its next packet. False if the turn ends.
inline bool Requester::advance(Facts facts, Pass& pass) {
  Request& request = requests_[cursor_];
  const bool starts = facts.is_new_and_short || cursor_ == started_;
  if (starts && !may_start(facts, request)) {
    return false;
  }
  const auto loaded = [&]() -> const LoadedWqe& {
    return facts.is_new_and_short ? pass.engine.loaded() : load(cursor_);
  };
  if (starts) {
    ++started_;
    start_request(facts, request, loaded());
  }
  if (request.packets == 0) [[unlikely]] {
    pass.budget -= cursor_ % local_requests_per_packet == 0;
  } else if (request.error == Status::success) [[likely]] {
    request.error = send_packet(facts, request, loaded(), pass);
  }
  if (request.error != Status::success) [[unlikely]] {
    retire_unanswered();
    return false;
  }
  if (send_psn_ == request.end_psn()) {
    ++cursor_;
    if (request.packets == 0 || !is_reliable(facts.service)) {
      retire_unanswered();
    }
    // Flush at half the READ depth, so that the responder works while we build the other half.
    if (awaits_data(facts.opcode) && awaiting_data_ >= 4 &&
        2 * awaiting_data_ == qp_.settings().initiator_depth) {
      pass.engine.flush();
    }
  }
  return pass.turn == Turn::idle;
}

bool Requester::fetch() {
  LoadedWqe& loaded = qp_.engine().loaded();
  if (rendezvous_ && rendezvous_->fetch(loaded.wqe)) [[unlikely]] {
    note_fetched(Origin::rendezvous, rendezvous_->pd_of(loaded.wqe.cookie));
    return true;
  }
  if (!rung_ || !qp_.queues().fetch_send(loaded.wqe)) {
    loaded.qp = nullptr;
    rung_ = false;
    return false;
  }
  note_fetched(Origin::send_queue, qp_.settings().pd);
  return true;
}

void Requester::note_fetched(Origin origin, uint32_t pd) {
  LoadedWqe& loaded = qp_.engine().loaded();
  const SendWqe& wqe = loaded.wqe;
  loaded.qp = &qp_;
  loaded.serial = requests_.end();
  loaded.pd = pd;
  Request& request = requests_.push();
  request.cookie = wqe.cookie;
  request.packets = request.length = 0;
  request.opcode = wqe.opcode;
  request.fence = wqe.fence;
  request.origin = origin;
  request.error = wqe.opcode == SendOpcode::invalid ? wqe.error : Status::success;
  request.signalled = wqe.signalled;
}

const LoadedWqe& Requester::load(uint64_t serial) {
  LoadedWqe& loaded = qp_.engine().loaded();
  if (loaded.qp != &qp_ || loaded.serial != serial) [[unlikely]] {
    reload(serial, loaded);
  }
  return loaded;
}

[[gnu::noinline]] void Requester::reload(uint64_t serial, LoadedWqe& loaded) {
  Request& request = requests_[serial];
  loaded.qp = &qp_;
  loaded.serial = serial;
  loaded.wqe.cookie = request.cookie;
  if (request.origin == Origin::rendezvous) {
    rendezvous_->reload(loaded.wqe);
    loaded.pd = rendezvous_->pd_of(request.cookie);
  } else {
    qp_.queues().reload_send(loaded.wqe);
    loaded.pd = qp_.settings().pd;
  }
  // The host may have overwritten it.
  if (loaded.wqe.opcode != request.opcode) [[unlikely]] {
    request.error = Status::local_qp_operation;
  }
}

// A fence waits for earlier READs and atomics, or for everything (Linux's rxe_req.c cites sections
// 10.8.3.3 and 10.6.5.1 of the specification). READs and atomics also wait for initiator depth.
bool Requester::may_start(Facts facts, const Request& request) const {
  if (!facts.is_new_and_short && request.fence != Fence::none) [[unlikely]] {
    return request.fence == Fence::everything ? drained() : awaiting_data_ == 0;
  }
  return !awaits_data(facts.opcode) ||
         awaiting_data_ < std::max<uint32_t>(qp_.settings().initiator_depth, 1);
}

void Requester::start_request(Facts facts, Request& request, const LoadedWqe& loaded) {
  request.first_psn = free_psn_;
  awaiting_data_ += awaits_data(facts.opcode);
  if (facts.opcode == SendOpcode::invalid && request.error == Status::success) [[unlikely]] {
    request.error = Status::local_qp_operation;
  }
  if (!facts.is_new_and_short && request.error != Status::success) [[unlikely]] {
    return;
  }
  if (facts.opcode == SendOpcode::local) {
    request.error = qp_.engine().execute_local(qp_.queues(), loaded.wqe);
    return;
  }
  const uint64_t length = length_of(loaded.wqe);
  if (!facts.is_new_and_short &&
      length > (qp_.is_datagram() ? qp_.settings().mtu : qp_.settings().max_message)) [[unlikely]] {
    request.error = Status::local_length;
    return;
  }
  request.length = static_cast<uint32_t>(length);
  request.error = validate(facts, request, loaded);
  if (request.error == Status::success) [[likely]] {
    request.packets = facts.is_new_and_short ? 1 : qp_.packets_for(request.length);
    free_psn_ += request.packets;
  }
}

Status Requester::validate(Facts facts, const Request& request, const LoadedWqe& loaded) const {
  const uint8_t opcode = wire::opcode_of(facts.service, operation_for(facts.opcode, true, true));
  if (wire::opcode_traits[opcode].kind == wire::Kind::reserved || qp_.type() == QpType::local) {
    return Status::local_qp_operation;
  }
  if (awaits_data(facts.opcode)) {
    const bool may_read =
        qp_.settings().initiator_depth > 0 || request.origin == Origin::rendezvous;
    if (!may_read || !loaded.wqe.inline_data.empty()) {
      return Status::local_qp_operation;
    }
    // As on a ConnectX, the local key is looked at only when the response comes.
    return is_atomic(facts.opcode) && request.length != atomic_size ? Status::local_length
                                                                    : Status::success;
  }
  if (facts.is_new_and_short || request.length <= qp_.settings().mtu) [[likely]] {
    return Status::success;  // gathering its one packet makes the same checks
  }
  return qp_.protection(loaded.pd).allows_all(loaded.wqe.segments.view(), rights::local_read)
             ? Status::success
             : Status::local_protection;
}

// The request's next packet, or as many joined as the link, the window and the budget allow.
Status Requester::send_packet(Facts facts, const Request& request, const LoadedWqe& loaded,
                              Pass& pass) {
  const bool is_short = facts.is_new_and_short;
  const bool asks_for_data = awaits_data(facts.opcode);
  // Past half the PSN space, the responder would mistake a duplicate for a new request.
  if (asks_for_data && request.end_psn() - acked_psn_ > max_psns_in_flight) [[unlikely]] {
    window_ = std::max<uint32_t>(1, send_psn_ - acked_psn_);
    return request.error;
  }
  const SendWqe& wqe = loaded.wqe;
  const bool is_datagram = facts.service == wire::Service::ud;
  const Route& route = is_datagram ? qp_.route_to(wqe.path) : qp_.route();
  if (route.tx_queue == nullptr || request.error != Status::success) [[unlikely]] {
    return Status::local_qp_operation;
  }
  const uint64_t psn = send_psn_;
  const auto offset = is_short ? 0 : static_cast<uint32_t>((psn - request.first_psn) * route.mtu);
  const uint32_t left = request.length - offset;
  const uint32_t allowed = std::min<uint64_t>(pass.budget, acked_psn_ + window_ - psn);
  const uint32_t wanted = asks_for_data ? 0 : is_short ? left : std::min(left, allowed * route.mtu);
  PacketWriter& writer = pass.engine.writer();
  if (!writer.claim(route, wanted, is_datagram ? flow_to(wqe.remote_qp) : 0)) [[unlikely]] {
    pass.turn = Turn::link_full;
    return Status::success;
  }
  const uint32_t size = is_short ? wanted : std::min(wanted, writer.largest_payload());
  const uint32_t count = is_short ? 1 : qp_.packets_for(size);
  const bool last = size == left || asks_for_data;
  pass.budget -= count;

  const uint8_t opcode =
      wire::opcode_of(facts.service, operation_for(facts.opcode, offset == 0, last));
  const wire::OpcodeTraits traits = wire::opcode_traits[opcode];
  // Set AckReq on any packet that we may have to wait for: a responder need not ACK others.
  const bool may_wait =
      last || count == allowed || count > 1 || psn % wire::ack_request_interval == 0;
  PacketWriter::Draft packet = writer.start(
      route,
      {.opcode = opcode,
       .pkey = qp_.settings().pkey,
       .destination_qp = is_datagram ? wqe.remote_qp : qp_.settings().remote_qp,
       .psn = static_cast<uint32_t>(psn),
       .ack_request = is_reliable(facts.service) && may_wait,
       .solicited = last && (traits.kind == wire::Kind::send || traits.immediate) && wqe.solicited},
      size);

  if (is_datagram) {
    packet.add(deth_for(qp_, wqe));
  } else if (facts.service == wire::Service::xrc) {
    packet.add(Be32{wqe.xrc_srq & wire::mask24});
  }
  if (traits.first && traits.kind != wire::Kind::send) {
    // A READ that is sent again asks only for what is missing.
    packet.add(Be64{wqe.remote_address + offset});
    packet.add(Be32{wqe.remote_key});
    if (traits.kind == wire::Kind::atomic) {
      add_operands(packet, wqe);
    } else {
      packet.add(Be32{left});
    }
  }
  if (traits.immediate || traits.invalidate) {
    packet.add(Be32{wqe.immediate});
  }
  if (!finish_with_payload(writer, packet, route, loaded, offset)) [[unlikely]] {
    return Status::local_protection;
  }
  send_psn_ = asks_for_data && !is_short ? request.end_psn() : psn + count;
  sent_psn_ = is_short ? send_psn_ : std::max(sent_psn_, send_psn_);
  if (!is_reliable(facts.service)) {
    acked_psn_ = send_psn_;
  }
  return Status::success;
}

// False if a key refuses.
bool Requester::finish_with_payload(PacketWriter& writer, const PacketWriter::Draft& packet,
                                    const Route& route, const LoadedWqe& loaded, uint32_t offset) {
  const SendWqe& wqe = loaded.wqe;
  const std::byte* source =
      writer.prefers_source(packet) && wqe.inline_data.empty()
          ? qp_.protection(loaded.pd).view(wqe.segments.view(), offset, packet.payload.size())
          : nullptr;
  return (source != nullptr || gather(qp_, loaded, offset, packet.payload)) &&
         survives([&] { writer.finish(route, packet, source); });
}

// Completes what needs no further answer: acknowledged, unreliable, local and failed requests.
[[gnu::flatten, gnu::hot, gnu::noinline]] void Requester::retire_unanswered() {
  while (!drained()) {
    const Request& request = requests_.front();
    if (request.end_psn() > acked_psn_ ||
        (request.packets == 0 && request.error != Status::success)) {
      break;
    }
    complete_front(Status::success);
  }
  follow_front();
  if (!drained() && requests_.front().error != Status::success) [[unlikely]] {
    fail_front(requests_.front().error);
  }
}

// Moves the cursors past requests that completed before they were started or resent.
void Requester::follow_front() {
  cursor_ = std::max(cursor_, requests_.begin());
  started_ = std::max(started_, requests_.begin());
}

void Requester::complete_front(Status status) {
  const Request& request = requests_.front();
  if (request.awaits_data() && requests_.begin() < started_) {
    --awaiting_data_;
  }
  requests_.pop();
  if (request.origin == Origin::rendezvous) [[unlikely]] {
    rendezvous_->complete(request.cookie, status);
    if (rendezvous_->empty()) {
      rendezvous_.reset();
    }
  } else if (request.signalled || status != Status::success) {
    qp_.queues().complete_send({request.cookie, request.length, status});
  }
}

[[gnu::noinline]] void Requester::fail_front(Status status) {
  ++qp_.engine().counters().errors;
  complete_front(status);
  follow_front();
  qp_.enter_send_error();
}

void Requester::flush() {
  // No queue is this deep, but wrong owner bits can make one seem endless. Whatever is posted
  // meanwhile brings a doorbell, and so another flush.
  constexpr unsigned most_fetches = 1 << 17;
  for (unsigned fetches = 0; !requests_.empty() || (fetches++ < most_fetches && fetch());) {
    complete_front(Status::flushed);
  }
  follow_front();
  acked_psn_ = send_psn_ = sent_psn_ = free_psn_;
  timer_.stop();
}

}  // namespace rdmadev::emu
