// Turning CQEs into completions.
#include "pmd/mlx5/driver/completion_queue.hpp"
#include "pmd/mlx5/driver/queue_pair.hpp"
#include "pmd/mlx5/driver/shared_receive_queue.hpp"
#include "pmd/mlx5/hw/cq.hpp"

namespace rdmadev::mlx5 {
namespace {

using hw::CqeOpcode;

rdmadev_wc_status status_of(hw::CqeSyndrome syndrome) {
  using enum hw::CqeSyndrome;
  constexpr std::pair<hw::CqeSyndrome, rdmadev_wc_status> statuses[] = {
      {wr_flush_err, RDMADEV_WC_WR_FLUSH_ERR},
      {local_length_err, RDMADEV_WC_LOC_LEN_ERR},
      {local_qp_op_err, RDMADEV_WC_LOC_QP_OP_ERR},
      {local_prot_err, RDMADEV_WC_LOC_PROT_ERR},
      {mw_bind_err, RDMADEV_WC_MW_BIND_ERR},
      {bad_resp_err, RDMADEV_WC_BAD_RESP_ERR},
      {local_access_err, RDMADEV_WC_LOC_ACCESS_ERR},
      {remote_inval_req_err, RDMADEV_WC_REM_INV_REQ_ERR},
      {remote_access_err, RDMADEV_WC_REM_ACCESS_ERR},
      {remote_op_err, RDMADEV_WC_REM_OP_ERR},
      {transport_retry_exc_err, RDMADEV_WC_RETRY_EXC_ERR},
      {rnr_retry_exc_err, RDMADEV_WC_RNR_RETRY_EXC_ERR},
      {remote_aborted_err, RDMADEV_WC_REM_ABORT_ERR},
  };
  for (const auto& [known, status] : statuses) {
    if (known == syndrome) {
      return status;
    }
  }
  return RDMADEV_WC_GENERAL_ERR;
}

// The unsignalled requests before this one are done too.
inline void retire_send(SendQueue& queue, uint16_t block, bool failed, rdmadev_wc& completion) {
  const SendSlot& slot = queue.slots[block & queue.block_mask];
  completion.wr_id = slot.wr_id;
  completion.opcode = slot.wc_opcode;
  queue.tail = slot.next;
  if (queue.has_key_changes()) [[unlikely]] {
    queue.retire_key_changes(failed);
  }
}

inline void complete_send(QueuePair& qp, const hw::Cqe& cqe, rdmadev_wc& completion) {
  completion = {.qp_num = qp.send.qpn, .byte_len = cqe.byte_cnt};
  retire_send(qp.send, cqe.wqe_counter, false, completion);
  if (completion.opcode == RDMADEV_WC_COMP_SWAP || completion.opcode == RDMADEV_WC_FETCH_ADD) {
    completion.byte_len = sizeof(uint64_t);
  }
}

void describe_datagram(const hw::Cqe& cqe, bool ethernet, rdmadev_wc& completion) {
  completion.ud.src_qp = cqe.flags_rqpn & 0xffffff;
  if ((cqe.flags_rqpn >> hw::cqe_grh_shift & 3) != 0) {
    completion.wc_flags |= RDMADEV_WC_GRH;
  }
  if (!ethernet) {
    completion.ud.slid = cqe.slid;
    completion.ud.sl = cqe.flags_rqpn >> hw::cqe_sl_shift & 0xf;
  }
}

// A failed send leaves an unreliable QP receiving; any other failure stops a QP whole.
void note_failure(QueuePair& qp, bool sending) {
  const bool unreliable = qp.init.qp_type == RDMADEV_QPT_UD || qp.init.qp_type == RDMADEV_QPT_UC;
  auto running = RDMADEV_QPS_RTS;
  if (unreliable && sending) {
    qp.state.compare_exchange_strong(running, RDMADEV_QPS_SQE);
  } else if (!unreliable) {
    qp.state = RDMADEV_QPS_ERR;
  }
}

}  // namespace

void CompletionQueue::publish_consumed() {
  // The device may overwrite an entry once the record has passed it.
  rte_io_rmb();
  rte_io_wmb();
  *reinterpret_cast<volatile uint32_t*>(record_.get()) =
      Be32{consumed_ & hw::cq_counter_mask}.raw();
}

uint16_t CompletionQueue::poll_running(rdmadev_cq* handle, rdmadev_wc* completions,
                                       uint16_t count) {
  auto& cq = static_cast<CompletionQueue&>(*handle);
  const CqeRing ring = cq.ring_;
  const NumberTable<QueuePair>& qps = cq.adapter_.qps;
  uint32_t counter = cq.consumed_;
  rdmadev_wc* next = completions;
  rdmadev_wc* const end = completions + count;
  // A run of sends on one QP looks it up once.
  QueuePair* sender = nullptr;
  uint32_t sender_qpn = UINT32_MAX;

  for (; next != end; ++counter) {
    const hw::Cqe* cqe = ring.written(counter);
    if (cqe == nullptr) {
      break;
    }
    if (cqe->opcode() != CqeOpcode::req) {
      next += cq.complete(*cqe, *next) ? 1 : 0;
      continue;
    }
    if (cqe->qpn() != sender_qpn) [[unlikely]] {
      sender = qps.find(cqe->qpn());
      if (sender == nullptr || sender->send.capacity == 0) [[unlikely]] {
        sender_qpn = UINT32_MAX;
        continue;
      }
      sender_qpn = cqe->qpn();
    }
    complete_send(*sender, *cqe, *next++);
  }
  if (counter != cq.consumed_) {
    cq.consumed_ = counter;
    cq.publish_consumed();
  }
  return next - completions;
}

// A stopped device flushes nothing, so the driver does.
uint16_t CompletionQueue::poll_stopped(rdmadev_cq* handle, rdmadev_wc* completions,
                                       uint16_t count) {
  auto& cq = static_cast<CompletionQueue&>(*handle);
  uint16_t done = poll_running(handle, completions, count);
  const auto lock = cq.device.lock();
  for (QueuePair* qp : cq.members) {
    const rdmadev_wc flushed{.qp_num = qp->number, .status = RDMADEV_WC_WR_FLUSH_ERR};
    while (done < count && qp->init.send_cq == &cq && qp->send.in_flight() != 0) {
      retire_send(qp->send, qp->send.tail.block, true, completions[done++] = flushed);
    }
    while (done < count && qp->init.recv_cq == &cq && qp->receive.in_flight() != 0) {
      (completions[done++] = flushed).wr_id = qp->receive.take_oldest();
    }
  }
  return done;
}

bool CompletionQueue::complete(const hw::Cqe& cqe, rdmadev_wc& completion) {
  completion = {.qp_num = cqe.qpn()};
  switch (cqe.opcode()) {
    case CqeOpcode::resp_wr_imm:
    case CqeOpcode::resp_send:
    case CqeOpcode::resp_send_imm:
    case CqeOpcode::resp_send_inv:
    case CqeOpcode::no_packet:
      return complete_receive(cqe, completion);
    case CqeOpcode::req_err:
    case CqeOpcode::resp_err:
      return complete_error(cqe, completion);
    default:
      return false;
  }
}

// An XRC entry names its queue, since the QP has none and may be gone. The QP knows any other.
SharedReceiveQueue* CompletionQueue::shared_queue_of(const hw::Cqe& cqe,
                                                     const QueuePair* qp) const {
  SharedReceiveQueue* named = adapter_.srqs.find(cqe.srqn_uidx);
  if (named != nullptr && named->attr.cq == this && named->attr.srq_type == RDMADEV_SRQT_XRC) {
    return named;
  }
  return qp == nullptr ? nullptr : static_cast<SharedReceiveQueue*>(qp->init.srq);
}

bool CompletionQueue::take_receive(const hw::Cqe& cqe, rdmadev_wc& completion) {
  QueuePair* qp = adapter_.qps.find(cqe.qpn());
  if (SharedReceiveQueue* shared = shared_queue_of(cqe, qp)) {
    completion.wr_id = shared->take(cqe.wqe_counter);
  } else if (qp != nullptr && qp->receive.in_flight() != 0) {
    completion.wr_id = qp->receive.take_oldest();
  } else {
    return false;
  }
  if (qp != nullptr && qp->init.qp_type == RDMADEV_QPT_UD && completion.status == 0) {
    describe_datagram(cqe, adapter_.caps.is_ethernet(), completion);
  }
  return true;
}

bool CompletionQueue::complete_receive(const hw::Cqe& cqe, rdmadev_wc& completion) {
  const CqeOpcode opcode = cqe.opcode();
  completion.byte_len = cqe.byte_cnt;
  completion.opcode =
      opcode == CqeOpcode::resp_wr_imm ? RDMADEV_WC_RECV_RDMA_WITH_IMM : RDMADEV_WC_RECV;
  if (opcode != CqeOpcode::resp_send && opcode != CqeOpcode::no_packet) {
    completion.imm_data = cqe.imm_inval_pkey;
    completion.wc_flags =
        opcode == CqeOpcode::resp_send_inv ? RDMADEV_WC_WITH_INV : RDMADEV_WC_WITH_IMM;
  }
  if (cqe.app == hw::cqe_app_tag_matching) [[unlikely]] {
    SharedReceiveQueue* shared = adapter_.srqs.find(cqe.srqn_uidx);
    if (shared != nullptr && shared->tags != nullptr) {
      return shared->tags->complete(cqe, completion);
    }
  }
  return opcode != CqeOpcode::no_packet && take_receive(cqe, completion);
}

bool CompletionQueue::complete_error(const hw::Cqe& cqe, rdmadev_wc& completion) {
  const auto error = std::bit_cast<hw::ErrorCqe>(cqe);
  completion.status = status_of(error.syndrome);
  completion.vendor_err = error.vendor_err_synd;
  const bool sending = cqe.opcode() == CqeOpcode::req_err;
  QueuePair* qp = adapter_.qps.find(cqe.qpn());
  // A flush may be polled after the QP has been brought back, so only the first error counts.
  if (qp != nullptr && completion.status != RDMADEV_WC_WR_FLUSH_ERR) {
    note_failure(*qp, sending);
  }
  if (!sending) {
    return take_receive(cqe, completion);
  }
  if (qp == nullptr || qp->send.capacity == 0) {
    return false;
  }
  retire_send(qp->send, cqe.wqe_counter, true, completion);
  return true;
}

}  // namespace rdmadev::mlx5
