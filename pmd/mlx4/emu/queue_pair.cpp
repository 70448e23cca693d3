#include "pmd/mlx4/emu/queue_pair.hpp"

#include "lib/emu/card/reports.hpp"

namespace rdmadev::mlx4::emu {
namespace {

using generic::Status;
using hw::CqeOpcode;
using hw::QpContext;

constexpr unsigned cookie_srq_shift = 32;

// By ReceiveOpcode.
constexpr std::array receive_opcodes{CqeOpcode::send, CqeOpcode::send_imm, CqeOpcode::send_inval,
                                     CqeOpcode::rdma_write_imm};

}  // namespace

QueuePair::QueuePair(const Card& card, const Srqs& srqs, FrameBacklog& backlog, uint32_t number,
                     generic::QpType type, IcmContext<QpContext> home, ConstView<QpContext> context,
                     Parts parts)
    : card_(card),
      srqs_(srqs),
      backlog_(backlog),
      number_(number),
      type_(type),
      home_(std::move(home)),
      context_(context),
      parts_(std::move(parts)),
      uar_(context.get(QpContext::usr_page)),
      builds_headers_(context.get<hw::QpService>(QpContext::st) == hw::QpService::mlx),
      ethernet_(builds_headers_ && context.get(QpContext::mtu) == hw::qp_mtu_raw_ethernet) {}

bool QueuePair::join(PortControl& port) {
  transport_ = port.transport().create_qp(type_, number_, *this);
  port_ = &port;
  return transport_ != nullptr;
}

bool QueuePair::look_for_work() {
  const bool found = transport_->state() == generic::QpState::rts && parts_.send_queue &&
                     parts_.send_queue->ready();
  if (found) {
    transport_->ring_send();
  }
  return found;
}

bool QueuePair::fetch_send(generic::SendWqe& wqe) {
  if (!parts_.send_queue || !parts_.send_queue->ready()) {
    return false;
  }
  if (builds_headers_ && backlog_.entries.size() >= FrameBacklog::limit &&
      transport_->state() == generic::QpState::rts) [[unlikely]] {
    backlog_.waiting_qps.push_back(number_);
    return false;
  }
  parts_.send_queue->fetch(wqe);
  return true;
}

Verdict QueuePair::change_key(hw::WqeOpcode opcode, generic::WqeReader reader) {
  const Poster poster{number_, context_.view().get(QpContext::pd),
                      context_.view().get<bool>(QpContext::fre)};
  const Verdict too_short{Status::local_qp_operation, "it is too short for its opcode"};
  reader.skip(sizeof(hw::ControlSegment));
  if (opcode == hw::WqeOpcode::fmr) {
    const auto request = reader.take<hw::FastRegisterSegment>();
    return reader.overrun() ? too_short : card_.keys.fast_register(poster, request);
  }
  if (opcode == hw::WqeOpcode::bind_mw) {
    const auto request = reader.take<hw::BindSegment>();
    return reader.overrun() ? too_short : card_.keys.bind(poster, request);
  }
  const auto request = reader.take<hw::LocalInvalidateSegment>();
  return reader.overrun() ? too_short : card_.keys.invalidate(poster, request.mem_key);
}

Status QueuePair::execute_local(const generic::SendWqe& wqe) {
  const hw::WqeOpcode opcode = std::bit_cast<SendCookie>(wqe.cookie).opcode;
  if (opcode == hw::WqeOpcode::nop) {
    return Status::success;
  }
  const Verdict verdict = builds_headers_ ? send_frame(wqe.inline_data)
                                          : change_key(opcode, generic::WqeReader{wqe.inline_data});
  if (verdict.reason != nullptr) [[unlikely]] {
    parts_.send_queue->explain(verdict.reason);
  }
  return verdict.status;
}

void QueuePair::complete_send(const generic::SendCompletion& completion) {
  const auto cookie = std::bit_cast<SendCookie>(completion.cookie);
  parts_.send_queue->report(cookie);
  const hw::Cqe cqe{
      .vlan_my_qpn = number_,
      .byte_cnt = completion.length,
      .wqe_index = static_cast<uint16_t>(cookie.index),
      .owner_sr_opcode = static_cast<uint8_t>(hw::cqe_is_send | to_underlying(cookie.opcode))};
  if (completion.status == Status::success) [[likely]] {
    push(*parts_.send_cq, cqe, false);
  } else {
    push_error(*parts_.send_cq, cqe, completion.status);
  }
}

Srq* QueuePair::xrc_srq(uint32_t number) const {
  Srq* srq = srqs_.table().find(number);
  return srq != nullptr && srq->cq && srq->xrcd == context_.view().get(QpContext::xrcd) ? srq
                                                                                        : nullptr;
}

std::optional<uint32_t> QueuePair::xrc_srq_pd(uint32_t srq) {
  const Srq* found = xrc_srq(srq);
  return found != nullptr ? std::optional{found->queue.pd()} : std::nullopt;
}

generic::Take QueuePair::take_receive(const generic::Arrival& arrival, generic::ReceiveWqe& wqe) {
  auto result = generic::Take::empty;
  if (parts_.receive_queue) {
    result = parts_.receive_queue->take(wqe);
  } else if (Srq* srq = type_ == generic::QpType::xrc_target ? xrc_srq(arrival.xrc_srq)
                                                             : parts_.srq.get()) {
    result = srq->take(wqe);
    wqe.cookie |= uint64_t{srq->number} << cookie_srq_shift;
  }
  if (card_.log.enabled() && result != generic::Take::empty) [[unlikely]] {
    card_.log.write(generic::describe_receive_wqe(number_, wqe.segments));
    card_.icm.dma().count(generic::Transaction::dma_read,
                          std::max(wqe.segments.count, 1U) * sizeof(hw::DataSegment));
  }
  return result;
}

void QueuePair::describe_source(const generic::ReceiveCompletion& completion, hw::Cqe& cqe) const {
  const generic::Source& source = completion.source;
  const bool datagram = builds_headers_ || type_ == generic::QpType::ud;
  const bool has_grh = datagram && source.network != wire::Network::infiniband;
  const uint32_t path_bits = port_->port().path_bits(source.destination_low_bits);
  cqe.g_mlpath_rqpn =
      (has_grh ? hw::cqe_grh : 0) | path_bits << hw::cqe_path_bits_shift | source.qp;
  if (completion.opcode != generic::ReceiveOpcode::send) {
    cqe.immed_rss_invalid = completion.immediate;
  } else if (type_ == generic::QpType::gsi) {
    cqe.immed_rss_invalid = port_->pkey_index(source.pkey);
  }
  if (!port_->ethernet()) {
    cqe.sl_vid = static_cast<uint16_t>(source.service_level << hw::cqe_ib_sl_shift);
    cqe.rlid = source.lid;
    return;
  }
  store(reinterpret_cast<std::byte*>(&cqe) + offsetof(hw::Cqe, rlid), source.mac);
  if (source.vlan) {
    cqe.vlan_my_qpn = number_ | hw::cqe_cvlan_present;
    cqe.sl_vid =
        static_cast<uint16_t>(source.service_level << hw::cqe_priority_shift | *source.vlan);
  }
}

[[gnu::flatten, gnu::hot]] void QueuePair::complete_receive(
    const generic::ReceiveCompletion& completion) {
  hw::Cqe cqe{.vlan_my_qpn = number_,
              .byte_cnt = completion.length,
              .wqe_index = static_cast<uint16_t>(completion.cookie)};
  const bool succeeded = completion.status == Status::success;
  if (succeeded) [[likely]] {
    cqe.owner_sr_opcode = to_underlying(receive_opcodes[to_underlying(completion.opcode)]);
    describe_source(completion, cqe);
  }
  Cq* cq = parts_.receive_cq.get();
  if (type_ == generic::QpType::xrc_target) {
    const Srq* srq = xrc_srq(completion.cookie >> cookie_srq_shift);
    if (srq == nullptr) {
      return;  // It was destroyed in the middle of the message.
    }
    cqe.g_mlpath_rqpn = srq->number;
    cq = srq->cq.get();
  }
  if (succeeded) [[likely]] {
    push(*cq, cqe, completion.solicited);
  } else {
    push_error(*cq, cqe, completion.status);
  }
}

void QueuePair::flush_receives() {
  if (!parts_.receive_queue) {
    return;
  }
  generic::ReceiveWqe wqe;
  for (auto left = parts_.receive_queue->available(UINT16_MAX); left != 0; --left) {
    parts_.receive_queue->take(wqe);
    complete_receive({.cookie = wqe.cookie, .status = Status::flushed});
  }
}

void QueuePair::push(Cq& cq, const hw::Cqe& cqe, bool solicited) {
  card_.icm.dma().count(generic::Transaction::dma_write, sizeof cqe);
  if (!cq.push(cqe, solicited) && !std::exchange(broken_, true)) [[unlikely]] {
    raise(generic::QpEvent::fatal);
    transport_->fail();
  }
}

[[gnu::noinline]] void QueuePair::push_error(Cq& cq, const hw::Cqe& cqe, Status status) {
  generic::QpCounters& counters = transport_->counters();
  ((cqe.owner_sr_opcode & hw::cqe_is_send) != 0 ? counters.failed_sends : counters.failed_receives)
      .add(status);
  auto error = std::bit_cast<hw::ErrorCqe>(cqe);
  error.syndrome = generic::syndrome_for<hw::CqeSyndrome>(status);
  error.owner_sr_opcode = (cqe.owner_sr_opcode & hw::cqe_is_send) | to_underlying(CqeOpcode::error);
  push(cq, std::bit_cast<hw::Cqe>(error), true);
}

[[gnu::noinline]] void QueuePair::raise(generic::QpEvent event) {
  transport_->counters().count_event(event);
  card_.events.post(make_event(generic::event_for<hw::EventType>(event), number_));
}

}  // namespace rdmadev::mlx4::emu
