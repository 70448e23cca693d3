#include "pmd/qedr/emu/queue_pair.hpp"

namespace rdmadev::qedr::emu {
namespace {

using generic::Status;

template <class Theirs>
Theirs common_status(Status status) {
  switch (status) {
    case Status::success:
      return Theirs::ok;
    case Status::local_length:
      return Theirs::local_length_err;
    case Status::local_protection:
      return Theirs::local_protection_err;
    case Status::flushed:
      return Theirs::work_request_flushed_err;
    case Status::bind_error:
      return Theirs::memory_mgt_operation_err;
    case Status::remote_invalid_request:
      return Theirs::remote_invalid_request_err;
    default:
      return Theirs::local_qp_operation_err;
  }
}

hw::RequesterStatus requester_status(Status status) {
  using enum hw::RequesterStatus;
  switch (status) {
    case Status::bad_response:
      return bad_response_err;
    case Status::remote_access:
      return remote_access_err;
    case Status::remote_operation:
      return remote_operation_err;
    case Status::retry_exceeded:
      return transport_retry_cnt_err;
    case Status::rnr_retry_exceeded:
      return rnr_nak_retry_cnt_err;
    default:
      return common_status<hw::RequesterStatus>(status);
  }
}

// By ReceiveOpcode.
constexpr std::array<uint8_t, 4> receive_flags{0, hw::cqe_flag::imm, hw::cqe_flag::inv,
                                               hw::cqe_flag::rdma | hw::cqe_flag::imm};

// By QpEvent.
constexpr std::array async_events{
    hw::AsyncEvent::comm_est,         hw::AsyncEvent::sq_drained,
    hw::AsyncEvent::last_wqe_reached, hw::AsyncEvent::local_invalid_request_err,
    hw::AsyncEvent::local_access_err, hw::AsyncEvent::qp_catastrophic_err};

}  // namespace

bool QueuePair::ring_send(uint32_t dpi, uint16_t producer) {
  if (send_queue_ && dpi == requester_.dpi) [[likely]] {
    send_queue_->ring(producer);
    transport_->ring_send();
  }
  return !send_queue_ || dpi == requester_.dpi;
}

bool QueuePair::ring_receive(uint32_t dpi, uint16_t producer) {
  if (receive_queue_ && dpi == responder_.dpi) [[likely]] {
    receive_queue_->ring(producer);
  }
  return !receive_queue_ || dpi == responder_.dpi;
}

[[gnu::flatten, gnu::hot]] bool QueuePair::fetch_send(generic::SendWqe& wqe) {
  if (!send_queue_ || !send_queue_->ready()) {
    return false;
  }
  if (const char* fault = send_queue_->fetch(wqe)) [[unlikely]] {
    reject(wqe, fault);
  }
  return true;
}

void QueuePair::reload_send(generic::SendWqe& wqe) {
  if (const char* fault = send_queue_->reload(wqe)) [[unlikely]] {
    reject(wqe, fault);
  }
}

// A CQE has no room for the reason, so it goes to the logs.
[[gnu::noinline]] void QueuePair::explain(const char* reason) const {
  log(LogLevel::debug, "emulated FastLinQ: a WQE of QP {:#x} fails: {}", number_, reason);
  around_.card.log.write_if_enabled(
      [&] { return fmt::format("refused wqe qpn={:#x}: {}", number_, reason); });
}

void QueuePair::reject(generic::SendWqe& wqe, const char* reason) const {
  explain(reason);
  wqe.opcode = generic::SendOpcode::invalid;
  wqe.error = Status::local_qp_operation;
}

Status QueuePair::execute_local(const generic::SendWqe& wqe) {
  const auto header = load<hw::WqeHeader>(wqe.inline_data.data());
  const char* fault = "the QP may not register keys";
  if (header.req_type != hw::WqeType::fast_mr) {
    fault = around_.keys.invalidate_local(pd_, header.l_key);
  } else if (registers_keys_ && wqe.inline_data.size() > sizeof header) {
    fault = around_.keys.fast_register(
        pd_, header, ConstView<hw::FastMrElement>{&wqe.inline_data[sizeof header]});
  }
  if (fault != nullptr) [[unlikely]] {
    explain(fault);
  }
  return fault == nullptr ? Status::success : Status::bind_error;
}

void QueuePair::complete_send(const generic::SendCompletion& completion) {
  const uint16_t count = std::bit_cast<SendCookie>(completion.cookie).count;
  hw::Cqe cqe{.srq_wr_id = count};
  if (completion.status != Status::success) [[unlikely]] {
    transport_->counters().failed_sends.add(completion.status);
    cqe.status = to_underlying(requester_status(completion.status));
    if (completion.status == Status::flushed && count != send_queue_->produced()) {
      return;  // The last one's entry stands for all.
    }
  }
  push(requester_, cqe, hw::CqeType::requester, cqe.status != 0);
}

generic::Take QueuePair::take_receive(const generic::Arrival& /*arrival*/,
                                      generic::ReceiveWqe& wqe) {
  wqe.pd = pd_;
  return srq_ ? srq_->take(wqe) : receive_queue_->take(wqe);
}

void QueuePair::complete_receive(const generic::ReceiveCompletion& completion) {
  hw::Cqe cqe{
      .srq_wr_id = srq_ ? completion.cookie : 0,
      .rq_cons_or_srq_id = srq_ ? srq_->number() : static_cast<uint16_t>(completion.cookie)};
  if (completion.status == Status::success) [[likely]] {
    cqe.flags = receive_flags[to_underlying(completion.opcode)];
    cqe.imm_data_or_inv_r_key = cqe.flags != 0 ? completion.immediate : 0;
    cqe.length = completion.length;
  } else {
    transport_->counters().failed_receives.add(completion.status);
    cqe.status = to_underlying(completion.status == Status::local_access
                                   ? hw::ResponderStatus::local_access_err
                                   : common_status<hw::ResponderStatus>(completion.status));
  }
  push(responder_, cqe, srq_ ? hw::CqeType::responder_srq : hw::CqeType::responder_rq,
       completion.solicited || cqe.status != 0);
}

void QueuePair::flush_receives() {
  if (const auto count = receive_queue_ ? receive_queue_->take_all() : std::nullopt) {
    complete_receive({.cookie = *count, .status = Status::flushed});
  }
}

inline void QueuePair::push(const Half& half, hw::Cqe cqe, hw::CqeType type, bool solicited) {
  cqe.qp_handle = half.cqe_handle;
  cqe.flags |= to_underlying(type) << hw::cqe_type_shift;
  if (!half.cq->push(cqe, solicited) && !std::exchange(broken_, true)) [[unlikely]] {
    raise(generic::QpEvent::fatal);
    transport_->fail();
  }
}

void QueuePair::raise(generic::QpEvent event) {
  transport_->counters().count_event(event);
  const Half& half = event == generic::QpEvent::send_drained ? requester_ : responder_;
  around_.events.raise(async_events[to_underlying(event)], half.async_handle);
}

}  // namespace rdmadev::qedr::emu
