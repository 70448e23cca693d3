#include "pmd/mlx5/emu/verbs/queue_pair.hpp"

#include "lib/emu/card/reports.hpp"
#include "pmd/mlx5/emu/verbs/wqe_log.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using generic::Status;
using generic::Take;
using hw::CqeOpcode;
using hw::CqeSyndrome;
using hw::Qpc;

constexpr uint8_t op_own_of(CqeOpcode opcode) {
  return to_underlying(opcode) << hw::cqe_opcode_shift;
}

CqeOpcode opcode_for(generic::ReceiveOpcode opcode) {
  switch (opcode) {
    case generic::ReceiveOpcode::send_immediate:
      return CqeOpcode::resp_send_imm;
    case generic::ReceiveOpcode::send_invalidate:
      return CqeOpcode::resp_send_inv;
    case generic::ReceiveOpcode::write_immediate:
      return CqeOpcode::resp_wr_imm;
    default:
      return CqeOpcode::resp_send;
  }
}

}  // namespace

QueuePair::QueuePair(uint32_t slot, uint32_t prefix, Surroundings surroundings,
                     ConstView<Qpc> context, Parts parts)
    : ScatteredObject(slot, prefix),
      surroundings_(surroundings),
      parts_(std::move(parts)),
      service_(context.get<hw::ServiceType>(Qpc::st)),
      umr_poster_{id(), parts_.pd ? parts_.pd->number() : generic::any_pd,
                  context.get<bool>(Qpc::fre), context.get<bool>(Qpc::rlky)},
      user_indexes_(surroundings.hca.capability(hw::CmdHcaCap::cqe_version) == 1),
      user_index_(user_indexes_ ? context.get(Qpc::user_index) : hw::no_user_index),
      scatter_limit_(is_datagram(service_) ? 0 : context.get(Qpc::cs_res) * sizeof(hw::Cqe) / 2),
      created_(context),
      context_(context) {
  if (auto queue = std::exchange(parts_.send_queue, std::nullopt)) {
    send_queue_.emplace(surroundings.hca, id(), service_, std::move(*queue));
  }
}

bool QueuePair::join(generic::Transport& transport, generic::QpType type) {
  transport_ = transport.create_qp(type, id(), *this);
  return transport_ != nullptr;
}

hw::QpState QueuePair::state() const {
  switch (transport_->state()) {
    case generic::QpState::reset:
      return hw::QpState::rst;
    case generic::QpState::init:
      return hw::QpState::init;
    case generic::QpState::rtr:
      return hw::QpState::rtr;
    case generic::QpState::rts:
      return hw::QpState::rts;
    case generic::QpState::sqe:
      return hw::QpState::sqer;
    default:
      return hw::QpState::err;
  }
}

bool QueuePair::move_to(generic::QpState state, ConstView<Qpc> context,
                        const generic::QpAttributes& attributes) {
  if (!transport_->modify(state, attributes)) {
    return false;
  }
  context_ = Record<Qpc>{context};
  return true;
}

void QueuePair::count_in(const QueueCounter* set) {
  counts_ = set != nullptr ? set->rdma : nullptr;
  transport_->count_in(counts_ ? &counts_->at(surroundings_.hca.engines().of_qp(id())) : nullptr);
}

bool QueuePair::move_to_error() {
  return transport_->modify(generic::QpState::error, transport_->attributes());
}

void QueuePair::reset() {
  transport_->modify(generic::QpState::reset, {});
  context_ = created_;
  broken_ = false;
  if (send_queue_) {
    send_queue_->rewind();
  }
  if (parts_.receive_queue) {
    parts_.receive_queue->rewind();
  }
}

void QueuePair::query(View<Qpc> context) const {
  std::ranges::copy(context_.view().bytes(), context.bytes().begin());
  const generic::QpAttributes attributes = transport_->attributes();
  context.set(Qpc::state, state())
      .set(Qpc::next_send_psn, attributes.send_psn)
      .set(Qpc::next_rcv_psn, attributes.receive_psn);
  if (send_queue_) {
    context.set(Qpc::hw_sq_wqebb_counter, send_queue_->fetched())
        .set(Qpc::sw_sq_wqebb_counter, send_queue_->posted());
  }
  if (parts_.receive_queue) {
    context.set(Qpc::hw_rq_counter, parts_.receive_queue->taken())
        .set(Qpc::sw_rq_counter, parts_.receive_queue->posted());
  }
}

[[gnu::flatten, gnu::hot]] bool QueuePair::fetch_send(generic::SendWqe& wqe) {
  const auto poll = send_queue_ ? send_queue_->poll() : SendQueue::Poll::empty;
  if (poll == SendQueue::Poll::ready) {
    send_queue_->fetch(wqe);
    return true;
  }
  if (poll == SendQueue::Poll::broken) [[unlikely]] {
    break_down();
  }
  return false;
}

[[gnu::flatten, gnu::hot]] void QueuePair::reload_send(generic::SendWqe& wqe) {
  send_queue_->reload(wqe);
}

Status QueuePair::execute_local(const generic::SendWqe& wqe) {
  switch (SendCookie::from(wqe.cookie).opcode) {
    case hw::WqeOpcode::umr: {
      const generic::OtherEnginesPaused paused{surroundings_.hca.host()};
      return surroundings_.umr.execute(umr_poster_, wqe.inline_data);
    }
    case hw::WqeOpcode::tag_matching:
      return execute_tag_operation(wqe.inline_data);
    default:
      return Status::success;
  }
}

template <class... Entry>
void QueuePair::push(Cq& cq, const Entry&... entry) {
  surroundings_.hca.dma().count(generic::Transaction::dma_write, sizeof(hw::Cqe));
  if (!cq.push(entry...)) [[unlikely]] {
    break_down();
  }
}

void QueuePair::push_whole(Cq& cq, const hw::Cqe& cqe, bool solicited) { push(cq, cqe, solicited); }

[[gnu::flatten, gnu::hot]] void QueuePair::complete_send(
    const generic::SendCompletion& completion) {
  const auto cookie = SendCookie::from(completion.cookie);
  const auto name_request = [&](hw::Cqe& cqe) {
    cqe.srqn_uidx = user_index_ == hw::no_user_index ? 0 : user_index_;
    cqe.sop_drop_qpn = uint32_t{to_underlying(cookie.opcode)} << 24 | id();
    cqe.wqe_counter = cookie.index;
  };
  if (completion.status != Status::success) [[unlikely]] {
    hw::Cqe cqe{};
    name_request(cqe);
    push_error(*parts_.send_cq, cqe, CqeOpcode::req_err, completion.status);
    return;
  }
  push(*parts_.send_cq, op_own_of(CqeOpcode::req), false, std::span<const std::byte>{},
       [&](hw::Cqe& cqe) {
         name_request(cqe);
         cqe.byte_cnt = completion.length;
       });
  if (cookie.forces_event) [[unlikely]] {
    parts_.send_cq->notify();
  }
}

Srq* QueuePair::xrc_srq(uint32_t number) const {
  Srq* srq = parts_.xrcd ? surroundings_.srqs.table().find(number) : nullptr;
  return srq != nullptr && srq->parts().xrcd.get() == parts_.xrcd.get() ? srq : nullptr;
}

std::optional<uint32_t> QueuePair::xrc_srq_pd(uint32_t srq) {
  const Srq* found = xrc_srq(srq);
  return found != nullptr ? std::optional{found->parts().pd->number()} : std::nullopt;
}

[[gnu::flatten, gnu::hot]] Take QueuePair::take_receive(const generic::Arrival& arrival,
                                                        generic::ReceiveWqe& wqe) {
  Take result = Take::empty;
  if (parts_.receive_queue) {
    if (parts_.receive_queue->holds(1)) [[likely]] {
      wqe.pd = parts_.pd->number();
      wqe.inline_limit = inline_limit(nullptr);
      result = parts_.receive_queue->take(wqe);
    }
  } else if (Srq* srq = parts_.srq ? parts_.srq.get() : xrc_srq(arrival.xrc_srq)) {
    result = take_shared(*srq, arrival, wqe);
  }
  if (surroundings_.hca.log().enabled() && result != Take::empty) [[unlikely]] {
    log_receive(wqe);
  }
  return result;
}

[[gnu::noinline]] void QueuePair::log_receive(const generic::ReceiveWqe& wqe) {
  surroundings_.hca.log().write(describe_receive_wqe(id(), wqe.segments));
  surroundings_.hca.dma().count(generic::Transaction::dma_read,
                                std::max(wqe.segments.count, 1U) * sizeof(hw::DataSegment));
}

[[gnu::noinline]] Take QueuePair::take_shared(Srq& srq, const generic::Arrival& arrival,
                                              generic::ReceiveWqe& wqe) {
  if (srq.tags() != nullptr) {
    return take_tagged(srq, arrival, wqe);
  }
  const Take result = srq.take(wqe);
  wqe.inline_limit = inline_limit(&srq);
  wqe.cookie = ReceiveCookie{.index = static_cast<uint16_t>(wqe.cookie), .srq = srq.id()}.packed();
  return result;
}

// On XRC and tag matching, completions go to the shared queue's CQ and carry its user index.
bool QueuePair::owns_completions(const Srq* srq) const {
  return srq == nullptr || (!parts_.xrcd && !srq->parts().tags);
}

Cq& QueuePair::receive_cq(const Srq* srq) const {
  return owns_completions(srq) ? *parts_.receive_cq : *srq->parts().cq;
}

uint32_t QueuePair::inline_limit(const Srq* srq) const {
  return std::min(scatter_limit_, receive_cq(srq).inline_capacity());
}

void QueuePair::name_receive_queue(const Srq* srq, hw::Cqe& cqe) const {
  const uint32_t user_index =
      owns_completions(srq) || !user_indexes_ ? user_index_ : srq->parts().user_index;
  if (user_index != hw::no_user_index) {
    cqe.srqn_uidx = user_index;
  } else if (srq != nullptr) {
    cqe.srqn_uidx = srq->id();
  }
  cqe.sop_drop_qpn = id();
}

hw::Cqe QueuePair::receive_cqe(const Srq* srq, CqeOpcode opcode) const {
  hw::Cqe cqe{.op_own = op_own_of(opcode)};
  name_receive_queue(srq, cqe);
  return cqe;
}

void QueuePair::describe_message(const generic::ReceiveCompletion& completion, hw::Cqe& cqe) const {
  using generic::Network;
  const generic::Source& source = completion.source;
  uint32_t level_or_type = source.service_level & 0xf;
  if (source.network == Network::ipv4 || source.network == Network::ipv6) {
    level_or_type = to_underlying(source.network == Network::ipv4 ? hw::CqeRoceType::ipv4
                                                                  : hw::CqeRoceType::ipv6);
  } else {
    cqe.slid = source.lid;
    cqe.ml_path = surroundings_.hca.vport().port().path_bits(source.destination_low_bits);
  }
  const bool has_grh = is_datagram(service_) && source.network != Network::infiniband;
  cqe.flags_rqpn =
      uint32_t{has_grh} << hw::cqe_grh_shift | level_or_type << hw::cqe_sl_shift | source.qp;
  if (source.vlan) {
    cqe.l4_hdr_type_etc = hw::cqe_has_vlan;
    cqe.vlan_info = static_cast<uint16_t>(source.service_level << 13 | *source.vlan);
  }
  if (completion.opcode != generic::ReceiveOpcode::send) {
    cqe.imm_inval_pkey = completion.immediate;
  } else if (service_ == hw::ServiceType::qp1) {
    cqe.imm_inval_pkey = source.pkey;
  }
  cqe.byte_cnt = completion.length;
}

[[gnu::flatten, gnu::hot]] void QueuePair::complete_receive(
    const generic::ReceiveCompletion& completion) {
  const auto cookie = ReceiveCookie::from(completion.cookie);
  Srq* srq = parts_.xrcd ? xrc_srq(cookie.srq) : parts_.srq.get();
  if (parts_.xrcd && srq == nullptr) [[unlikely]] {
    return;  // It was destroyed in the middle of the message.
  }
  if (completion.status != Status::success) [[unlikely]] {
    fail_receive(srq, cookie, completion.status);
    return;
  }
  const uint8_t op_own =
      op_own_of(opcode_for(completion.opcode)) | (completion.solicited ? hw::cqe_solicited : 0);
  if (is_match(cookie.tag_op)) [[unlikely]] {
    hw::Cqe cqe{.op_own = op_own};
    name_receive_queue(srq, cqe);
    describe_message(completion, cqe);
    push_match(*srq, cqe, cookie.index, cookie.tag_op, completion.solicited);
    return;
  }
  push(receive_cq(srq), op_own, completion.solicited, completion.inline_data, [&](hw::Cqe& cqe) {
    name_receive_queue(srq, cqe);
    describe_message(completion, cqe);
    if (cookie.tag_op != hw::CqeTagOp{}) {
      cqe.app = hw::cqe_app_tag_matching;
      cqe.app_op = to_underlying(cookie.tag_op);
    }
    cqe.wqe_counter = cookie.index;
  });
}

[[gnu::noinline]] void QueuePair::fail_receive(Srq* srq, ReceiveCookie cookie, Status status) {
  hw::Cqe cqe = receive_cqe(srq, CqeOpcode::resp_send);
  if (is_match(cookie.tag_op)) {
    // An error CQE could only name a WQE, and a tag has none.
    push_match(*srq, cqe, cookie.index, hw::CqeTagOp::msg_completion_canceled, true);
  } else {
    cqe.wqe_counter = cookie.index;
    push_error(receive_cq(srq), cqe, CqeOpcode::resp_err, status);
  }
}

void QueuePair::flush_receives() {
  if (!parts_.receive_queue) {
    return;
  }
  ReceiveQueue& queue = *parts_.receive_queue;
  for (auto left = static_cast<uint16_t>(queue.posted() - queue.taken());
       left != 0 && queue.holds(1); --left) {
    complete_receive({.cookie = queue.discard(), .status = Status::flushed});
  }
}

[[gnu::noinline]] void QueuePair::push_error(Cq& cq, hw::Cqe cqe, CqeOpcode opcode, Status status) {
  generic::QpCounters& counters = transport_->counters();
  (opcode == CqeOpcode::req_err ? counters.failed_sends : counters.failed_receives).add(status);
  // The syndrome lies where a good entry has its timestamp.
  auto error = std::bit_cast<hw::ErrorCqe>(cqe);
  error.syndrome = generic::syndrome_for<CqeSyndrome>(status);
  error.op_own = op_own_of(opcode);
  push_whole(cq, std::bit_cast<hw::Cqe>(error), true);
}

// For a fault that no CQE can report.
[[gnu::noinline]] void QueuePair::break_down() {
  if (!std::exchange(broken_, true)) {
    raise(generic::QpEvent::fatal);
    transport_->fail();
  }
}

void QueuePair::raise(generic::QpEvent event) {
  transport_->counters().count_event(event);
  post_queue_event(surroundings_.hca, generic::event_for<hw::EventType>(event), id());
}

}  // namespace rdmadev::mlx5::emu
