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

// The fabric follows connections and routes subnet management by the datagrams for QP0 and QP1.
PacketWriter::Flow flow_to(uint32_t remote_qp) {
  return remote_qp <= 1 ? PacketWriter::never_bundled : remote_qp;
}

bool gather(const Protection& protection, const SendWqe& wqe, uint64_t offset,
            std::span<std::byte> to) {
  if (offset < wqe.inline_data.size()) {
    const size_t size = std::min(wqe.inline_data.size() - offset, to.size());
    Protection::copy_in_order(to.data(), wqe.inline_data.data() + offset, size);
    offset += size;
    to = to.subspan(size);
  }
  return to.empty() || protection.gather(wqe.segments.view(), offset - wqe.inline_data.size(), to);
}

}  // namespace

void Requester::start(uint32_t psn) { acked_psn_ = send_psn_ = sent_psn_ = free_psn_ = psn; }

void Requester::add_rendezvous(const ReceiveWqe& receive, const ReceiveCompletion& completion) {
  if (!rendezvous_) {
    rendezvous_ = std::make_unique<RendezvousQueue>(qp_.queues());
  }
  rendezvous_->add(receive, completion);
}

[[gnu::flatten]] Turn Requester::transmit(unsigned& budget) {
  Turn turn = Turn::idle;
  while (has_work() && !timer_.in_rnr_delay() && turn == Turn::idle) {
    if (budget == 0) {
      turn = Turn::more;
      break;
    }
    if (cursor_ == started_ && qp_.state() != QpState::rts) [[unlikely]] {
      break;
    }
    if (send_psn_ - acked_psn_ >= window_ || (cursor_ == requests_.end() && !fetch())) {
      break;
    }
    Request& request = requests_[cursor_];
    if (cursor_ == started_) {
      if (!may_start(request)) {
        break;
      }
      start_request(request);
    }
    if (request.packets == 0) [[unlikely]] {
      budget -= cursor_ % local_requests_per_packet == 0;
    } else if (request.error == Status::success) {
      turn = send_packet(request, budget);
    }
    if (request.error != Status::success) [[unlikely]] {
      retire_unanswered();
      break;
    }
    if (send_psn_ == request.end_psn()) {
      ++cursor_;
      if (request.packets == 0 || !qp_.is_reliable()) {
        retire_unanswered();
      }
    }
  }
  if (sent_psn_ != acked_psn_ && !timer_.running()) {
    timer_.start(qp_.engine().now(), qp_.settings().ack_timeout);
    qp_.wake_by(timer_.deadline());
  }
  return turn;
}

bool Requester::fetch() {
  if (SendWqe& wqe = qp_.engine().loaded().wqe; rendezvous_ && rendezvous_->fetch(wqe))
      [[unlikely]] {
    note_fetched(Origin::rendezvous, rendezvous_->pd_of(wqe.cookie));
    return true;
  }
  return rung_ && fetch_posted();
}

bool Requester::fetch_posted() {
  LoadedWqe& loaded = qp_.engine().loaded();
  if (!qp_.queues().fetch_send(loaded.wqe)) {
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

bool Requester::may_start(const Request& request) const {
  if (request.fence == Fence::everything) [[unlikely]] {
    return drained();
  }
  if (request.fence == Fence::reads_and_atomics) [[unlikely]] {
    return awaiting_data_ == 0;
  }
  return !request.awaits_data() ||
         awaiting_data_ < std::max<uint32_t>(qp_.settings().initiator_depth, 1);
}

void Requester::start_request(Request& request) {
  const LoadedWqe& loaded = load(started_++);
  request.first_psn = free_psn_;
  awaiting_data_ += request.awaits_data();
  if (request.opcode == SendOpcode::invalid && request.error == Status::success) [[unlikely]] {
    request.error = Status::local_qp_operation;
  }
  if (request.error != Status::success) [[unlikely]] {
    return;
  }
  if (request.opcode == SendOpcode::local) {
    request.error = qp_.engine().execute_local(qp_.queues(), loaded.wqe);
    return;
  }
  const uint64_t length = loaded.wqe.inline_data.size() + total_length(loaded.wqe.segments.view());
  if (length > (qp_.is_datagram() ? qp_.settings().mtu : qp_.settings().max_message)) [[unlikely]] {
    request.error = Status::local_length;
    return;
  }
  request.length = static_cast<uint32_t>(length);
  request.error = validate(request, loaded);
  if (request.error == Status::success) [[likely]] {
    request.packets = qp_.packets_for(request.length);
    free_psn_ += request.packets;
  }
}

Status Requester::validate(const Request& request, const LoadedWqe& loaded) const {
  const uint8_t opcode = wire::opcode_of(qp_.service(), operation_for(request.opcode, true, true));
  if (wire::opcode_traits[opcode].kind == wire::Kind::reserved || qp_.type() == QpType::local) {
    return Status::local_qp_operation;
  }
  if (request.awaits_data()) {
    const bool may_read =
        qp_.settings().initiator_depth > 0 || request.origin == Origin::rendezvous;
    if (!may_read || !loaded.wqe.inline_data.empty()) {
      return Status::local_qp_operation;
    }
    // As on a ConnectX, the local key is looked at only when the response comes.
    return request.is_atomic() && request.length != atomic_size ? Status::local_length
                                                                : Status::success;
  }
  if (request.length <= qp_.settings().mtu) [[likely]] {
    return Status::success;  // gathering its one packet makes the same checks
  }
  return qp_.protection(loaded.pd).allows_all(loaded.wqe.segments.view(), rights::local_read)
             ? Status::success
             : Status::local_protection;
}

// The request's next packet, or as many joined as the link, the window and the budget allow.
Turn Requester::send_packet(Request& request, unsigned& budget) {
  const bool awaits_data = request.awaits_data();
  // The responder would take a duplicate from too far back for a new request.
  if (awaits_data && request.end_psn() - acked_psn_ > max_psns_in_flight) [[unlikely]] {
    window_ = std::max<uint32_t>(1, send_psn_ - acked_psn_);
    return Turn::idle;
  }
  const LoadedWqe& loaded = load(cursor_);
  const SendWqe& wqe = loaded.wqe;
  const bool is_datagram = qp_.is_datagram();
  const Route& route = is_datagram ? qp_.route_to(wqe.path) : qp_.route();
  if (route.outlet == nullptr || request.error != Status::success) [[unlikely]] {
    request.error = Status::local_qp_operation;
    return Turn::idle;
  }
  const auto offset = static_cast<uint32_t>((send_psn_ - request.first_psn) * route.mtu);
  const uint32_t left = request.length - offset;
  const uint32_t allowed = std::min<uint64_t>(budget, acked_psn_ + window_ - send_psn_);
  PacketWriter& writer = qp_.engine().writer();
  const std::optional<uint32_t> size =
      writer.claim(route, awaits_data ? 0 : std::min(left, allowed * route.mtu),
                   is_datagram ? flow_to(wqe.remote_qp) : 0);
  if (!size) [[unlikely]] {
    return Turn::link_full;
  }
  const uint32_t count = qp_.packets_for(*size);
  const bool last = *size == left || awaits_data;
  budget -= count;

  wire::BthFields bth = qp_.bth(operation_for(request.opcode, offset == 0, last), send_psn_);
  const wire::OpcodeTraits traits = wire::opcode_traits[bth.opcode];
  // Whatever it may have to wait for asks for an ACK, since a responder need not volunteer one.
  bth.ack_request = qp_.is_reliable() && (last || count == allowed || count > 1 ||
                                          send_psn_ % wire::ack_request_interval == 0);
  bth.solicited = wqe.solicited && last && (traits.kind == wire::Kind::send || traits.immediate);
  if (is_datagram) {
    bth.destination_qp = wqe.remote_qp;
  }
  PacketWriter::Draft packet = writer.start(route, bth, *size);

  if (is_datagram) {
    packet.add(deth_for(qp_, wqe));
  } else if (qp_.service() == wire::Service::xrc) {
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
  if (!finish_with_payload(packet, route, loaded, offset)) [[unlikely]] {
    request.error = Status::local_protection;
    return Turn::idle;
  }
  send_psn_ = last ? request.end_psn() : send_psn_ + count;
  sent_psn_ = std::max(sent_psn_, send_psn_);
  if (!qp_.is_reliable()) {
    acked_psn_ = send_psn_;
  }
  return Turn::idle;
}

// False if a key refuses.
bool Requester::finish_with_payload(const PacketWriter::Draft& packet, const Route& route,
                                    const LoadedWqe& loaded, uint32_t offset) {
  const SendWqe& wqe = loaded.wqe;
  PacketWriter& writer = qp_.engine().writer();
  const Protection protection = qp_.protection(loaded.pd);
  const std::byte* source =
      writer.prefers_source(packet) && wqe.inline_data.empty()
          ? protection.view(wqe.segments.view(), offset, packet.payload.size())
          : nullptr;
  return (source != nullptr || gather(protection, wqe, offset, packet.payload)) &&
         survives([&] { writer.finish(route, packet, source); });
}

// Completes what needs no further answer: acknowledged, unreliable, local and failed requests.
[[gnu::noinline, gnu::flatten]] void Requester::retire_unanswered() {
  while (!drained()) {
    const Request& request = requests_.front();
    if (request.end_psn() <= acked_psn_ &&
        (request.packets != 0 || request.error == Status::success)) [[likely]] {
      complete_front(Status::success);
    } else {
      if (request.error != Status::success) [[unlikely]] {
        fail_front(request.error);
      }
      return;
    }
  }
}

void Requester::complete_front(Status status) {
  const Request& request = requests_.front();
  awaiting_data_ -= request.awaits_data() && !drained();
  requests_.pop();
  cursor_ = std::max(cursor_, requests_.begin());
  started_ = std::max(started_, requests_.begin());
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
  qp_.enter_send_error();
}

void Requester::flush() {
  while (!requests_.empty() || fetch()) {
    complete_front(Status::flushed);
  }
  acked_psn_ = send_psn_ = sent_psn_ = free_psn_;
  timer_.stop();
}

}  // namespace rdmadev::emu
