// The transport's errors and events, for families whose enums use these names.
#pragma once

#include "lib/emu/work.hpp"

namespace rdmadev::emu {

template <class CqeSyndrome>
CqeSyndrome syndrome_for(Status status) {
  switch (status) {
    case Status::local_length:
      return CqeSyndrome::local_length_err;
    case Status::local_protection:
      return CqeSyndrome::local_prot_err;
    case Status::flushed:
      return CqeSyndrome::wr_flush_err;
    case Status::bind_error:
      return CqeSyndrome::mw_bind_err;
    case Status::bad_response:
      return CqeSyndrome::bad_resp_err;
    case Status::local_access:
      return CqeSyndrome::local_access_err;
    case Status::remote_invalid_request:
      return CqeSyndrome::remote_inval_req_err;
    case Status::remote_access:
      return CqeSyndrome::remote_access_err;
    case Status::remote_operation:
      return CqeSyndrome::remote_op_err;
    case Status::retry_exceeded:
      return CqeSyndrome::transport_retry_exc_err;
    case Status::rnr_retry_exceeded:
      return CqeSyndrome::rnr_retry_exc_err;
    default:
      return CqeSyndrome::local_qp_op_err;
  }
}

template <class EventType>
EventType event_for(QpEvent event) {
  switch (event) {
    case QpEvent::established:
      return EventType::comm_est;
    case QpEvent::send_drained:
      return EventType::sq_drained;
    case QpEvent::last_wqe_reached:
      return EventType::srq_last_wqe;
    case QpEvent::invalid_request:
      return EventType::wq_inval_req_error;
    case QpEvent::access_violation:
      return EventType::wq_access_error;
    default:
      return EventType::wq_catas_error;
  }
}

}  // namespace rdmadev::emu
