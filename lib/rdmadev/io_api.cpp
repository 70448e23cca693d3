// The fast path: one indirect call a burst.
#include "lib/rdmadev/device.hpp"

uint16_t rdmadev_post_send(rdmadev_qp* qp, const rdmadev_send_wr* wrs, uint16_t count) {
  return qp->post_send(qp, wrs, count);
}

uint16_t rdmadev_post_recv(rdmadev_qp* qp, const rdmadev_recv_wr* wrs, uint16_t count) {
  return qp->post_recv(qp, wrs, count);
}

uint16_t rdmadev_post_srq_recv(rdmadev_srq* srq, const rdmadev_recv_wr* wrs, uint16_t count) {
  return srq->post_recv(srq, wrs, count);
}

uint16_t rdmadev_post_tag_ops(rdmadev_srq* srq, rdmadev_tag_op* ops, uint16_t count) {
  if (srq->attr.srq_type != RDMADEV_SRQT_TM) {
    rdmadev::refuse(EINVAL, "post: the queue does no tag matching");
    return 0;
  }
  const uint16_t posted = srq->post_tag_ops(srq, ops, count);
  if (srq->device.has_failed()) [[unlikely]] {
    const auto lock = srq->device.lock();
    srq->on_device_failure();  // so that these operations are flushed too
    srq->attr.cq->announce_software_completions();
  }
  return posted;
}

uint16_t rdmadev_poll(rdmadev_cq* cq, rdmadev_wc* wcs, uint16_t count) {
  if (--cq->polls_until_progress < 0) [[unlikely]] {
    return cq->device.progress_and_poll(*cq, wcs, count);
  }
  return cq->poll(cq, wcs, count);
}

int rdmadev_bind_mw(rdmadev_qp* qp, const rdmadev_bind* bind, uint64_t wr_id, uint32_t send_flags) {
  if (bind->mw == nullptr || send_flags > UINT8_MAX) {
    rdmadev::refuse(EINVAL, "bind: it needs a window, and flags of enum rdmadev_send_flags");
    return -EINVAL;
  }
  rdmadev_mw& window = *bind->mw;
  rdmadev_send_wr request{
      .wr_id = wr_id, .opcode = RDMADEV_WR_BIND_MW, .send_flags = static_cast<uint8_t>(send_flags)};
  request.new_rkey = (window.key.value & ~0xffU) | window.next_key_byte[window.key.value & 0xff];
  request.wr.bind = *bind;

  window.binding_by_verb = true;
  const uint16_t posted = qp->post_send(qp, &request, 1);
  window.binding_by_verb = false;
  return posted == 1 ? 0 : rdmadev_errno();
}

const char* rdmadev_wc_status_str(uint32_t status) {
  switch (status) {
    case RDMADEV_WC_SUCCESS:
      return "success";
    case RDMADEV_WC_LOC_LEN_ERR:
      return "local length error";
    case RDMADEV_WC_LOC_QP_OP_ERR:
      return "local QP operation error";
    case RDMADEV_WC_LOC_PROT_ERR:
      return "local protection error";
    case RDMADEV_WC_WR_FLUSH_ERR:
      return "work request flushed";
    case RDMADEV_WC_MW_BIND_ERR:
      return "memory management operation error";
    case RDMADEV_WC_BAD_RESP_ERR:
      return "bad response";
    case RDMADEV_WC_LOC_ACCESS_ERR:
      return "local access error";
    case RDMADEV_WC_REM_INV_REQ_ERR:
      return "remote invalid request";
    case RDMADEV_WC_REM_ACCESS_ERR:
      return "remote access error";
    case RDMADEV_WC_REM_OP_ERR:
      return "remote operation error";
    case RDMADEV_WC_RETRY_EXC_ERR:
      return "transport retries exceeded";
    case RDMADEV_WC_RNR_RETRY_EXC_ERR:
      return "RNR retries exceeded";
    case RDMADEV_WC_REM_ABORT_ERR:
      return "aborted by the remote end";
    case RDMADEV_WC_GENERAL_ERR:
      return "general error";
    case RDMADEV_WC_TM_ERR:
      return "tag matching error";
    case RDMADEV_WC_TM_RNDV_INCOMPLETE:
      return "rendezvous left to software";
    default:
      return "unknown status";
  }
}
