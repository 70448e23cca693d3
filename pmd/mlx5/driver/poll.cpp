// Turning CQEs into completions.
#include "pmd/mlx5/driver/completion_queue.hpp"
#include "pmd/mlx5/driver/queue_pair.hpp"
#include "pmd/mlx5/driver/shared_receive_queue.hpp"
#include "pmd/mlx5/hw/cq.hpp"

namespace rdmadev::mlx5 {
namespace {

using hw::CqeOpcode;

inline void retire_send(SendQueue& queue, uint16_t block, bool failed, rdmadev_wc& completion) {
  const SendSlot& slot = queue.retire(block, failed);
  completion.wr_id = slot.wr_id;
  completion.opcode = slot.wc_opcode;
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

uint16_t CompletionQueue::poll_stopped(rdmadev_cq* handle, rdmadev_wc* completions,
                                       uint16_t count) {
  auto& cq = static_cast<CompletionQueue&>(*handle);
  const uint16_t done = poll_running(handle, completions, count);
  const auto lock = cq.device.lock();
  return done + flush_queues(cq, cq.members, std::span{completions, count}.subspan(done));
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
    completion.wr_id = shared->list.take(cqe.wqe_counter);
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
  if (qp != nullptr) {
    note_failure(*qp, completion.status, sending);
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
