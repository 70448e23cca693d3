// The CQEs that are rare: failures, those that answer several signalled requests, and those whose
// queue has gone.
#include "pmd/qedr/driver/poll.hpp"

namespace rdmadev::qedr {
namespace {

// Each is in the order of the firmware's own codes.
constexpr std::array requester_statuses{
    RDMADEV_WC_SUCCESS,           RDMADEV_WC_BAD_RESP_ERR,   RDMADEV_WC_LOC_LEN_ERR,
    RDMADEV_WC_LOC_QP_OP_ERR,     RDMADEV_WC_LOC_PROT_ERR,   RDMADEV_WC_MW_BIND_ERR,
    RDMADEV_WC_REM_INV_REQ_ERR,   RDMADEV_WC_REM_ACCESS_ERR, RDMADEV_WC_REM_OP_ERR,
    RDMADEV_WC_RNR_RETRY_EXC_ERR, RDMADEV_WC_RETRY_EXC_ERR,  RDMADEV_WC_WR_FLUSH_ERR};
constexpr std::array responder_statuses{RDMADEV_WC_SUCCESS,         RDMADEV_WC_LOC_ACCESS_ERR,
                                        RDMADEV_WC_LOC_LEN_ERR,     RDMADEV_WC_LOC_QP_OP_ERR,
                                        RDMADEV_WC_LOC_PROT_ERR,    RDMADEV_WC_MW_BIND_ERR,
                                        RDMADEV_WC_REM_INV_REQ_ERR, RDMADEV_WC_WR_FLUSH_ERR};
static_assert(requester_statuses.size() ==
              to_underlying(hw::RequesterStatus::work_request_flushed_err) + 1);
static_assert(responder_statuses.size() ==
              to_underlying(hw::ResponderStatus::work_request_flushed_err) + 1);

rdmadev_wc_status status_of(const hw::Cqe& cqe, std::span<const rdmadev_wc_status> statuses) {
  return cqe.status < statuses.size() ? statuses[cqe.status] : RDMADEV_WC_GENERAL_ERR;
}

// An error belongs to the entry's last request, and a flush to them all.
CqeOutcome complete_oldest_send(const hw::Cqe& cqe, QueuePair& qp, rdmadev_wc& completion) {
  SendQueue& queue = qp.send;
  const rdmadev_wc_status outcome = status_of(cqe, requester_statuses);
  for (uint16_t left = cqe.sq_cons() - queue.tail; left != 0 && left <= queue.in_flight(); --left) {
    const bool failed =
        outcome == RDMADEV_WC_WR_FLUSH_ERR || (left == 1 && outcome != RDMADEV_WC_SUCCESS);
    const SendSlot& slot = queue.retire_oldest(failed);
    completion = {.wr_id = slot.wr_id, .qp_num = qp.number};
    if (failed) {
      note_failure(qp, outcome, true);
      completion.status = outcome;
      completion.vendor_err = cqe.status;
    } else if (slot.is_signalled()) {
      completion.opcode = slot.wc_opcode;
      completion.byte_len = slot.byte_len;
    } else {
      continue;
    }
    return {true, left == 1};
  }
  return {false};
}

// A flush belongs to every receive up to the entry's counter.
CqeOutcome fail_oldest_receive(const hw::Cqe& cqe, QueuePair& qp, rdmadev_wc& completion) {
  completion = {.qp_num = qp.number, .opcode = RDMADEV_WC_RECV, .byte_len = cqe.length};
  completion.status = status_of(cqe, responder_statuses);
  completion.vendor_err = cqe.status;
  uint16_t left = 1;
  if (cqe.type() == hw::CqeType::responder_srq && qp.init.srq != nullptr) {
    ++static_cast<SharedReceiveQueue*>(qp.init.srq)->list.completed;
    completion.wr_id = cqe.srq_wr_id;
  } else {
    left =
        completion.status == RDMADEV_WC_WR_FLUSH_ERR ? cqe.rq_cons_or_srq_id - qp.receive.tail : 1;
    if (cqe.type() != hw::CqeType::responder_rq || left == 0 || left > qp.receive.in_flight()) {
      return {false};
    }
    completion.wr_id = qp.receive.take_oldest();
  }
  note_failure(qp, completion.status, false);
  return {true, left == 1};
}

}  // namespace

CqeOutcome CompletionQueue::complete_rare(const hw::Cqe& cqe, rdmadev_wc& completion) {
  QueuePair* const qp = adapter_.qps.find(cqe.qp_handle);
  if (qp == nullptr) {
    return {false};
  }
  return cqe.type() == hw::CqeType::requester ? complete_oldest_send(cqe, *qp, completion)
                                              : fail_oldest_receive(cqe, *qp, completion);
}

}  // namespace rdmadev::qedr
