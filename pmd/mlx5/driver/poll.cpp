// Turning CQEs into completions.
#include "lib/rdmadev/mad_port.hpp"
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

bool complete_send(QueuePair* qp, const hw::Cqe& cqe, rdmadev_wc& completion) {
  if (qp == nullptr || qp->send.capacity == 0) {
    return false;
  }
  retire_send(qp->send, cqe.wqe_counter, false, completion);
  const bool atomic =
      completion.opcode == RDMADEV_WC_COMP_SWAP || completion.opcode == RDMADEV_WC_FETCH_ADD;
  completion.byte_len = atomic ? sizeof(uint64_t) : cqe.byte_cnt.value();
  return true;
}

void describe_datagram(const hw::Cqe& cqe, bool ethernet, rdmadev_wc& completion) {
  completion.ud.src_qp = cqe.flags_rqpn & 0xffffff;
  if ((cqe.flags_rqpn >> hw::cqe_grh_shift & 3) != 0) {
    completion.wc_flags |= RDMADEV_WC_GRH;
  }
  const uint8_t sl_or_header_type = cqe.flags_rqpn >> hw::cqe_sl_shift & 0xf;
  if (ethernet) {
    constexpr uint8_t ip_versions[] = {0, 6, 4, 0};
    completion.ud.ip_version = ip_versions[sl_or_header_type & 3];
  } else {
    completion.ud.slid = cqe.slid;
    completion.ud.sl = sl_or_header_type;
    completion.ud.path_bits = cqe.ml_path & hw::av_path_bits_mask;
  }
}

// Entries that follow one another in the ring, and where their completions go.
struct Run {
  const hw::Cqe* cqe;
  rdmadev_wc* next;
  rdmadev_wc* end;

  void shorten_to(size_t count) { end = std::min(end, next + count); }

  // Moves on, and says whether the next entry has been written and is like the last.
  bool advance(uint8_t op_own, Be32 opcode_and_qpn) {
    ++cqe;
    if (++next == end || read_owner_byte(cqe->op_own) != op_own) {
      return false;
    }
    rte_io_rmb();
    return cqe->sop_drop_qpn.raw() == opcode_and_qpn.raw();
  }
};

// A run of one, which compiles to no loop.
struct LoneEntry {
  const hw::Cqe* cqe;
  rdmadev_wc* next;

  static void shorten_to(size_t /*count*/) {}
  static bool advance(uint8_t /*op_own*/, Be32 /*opcode_and_qpn*/) { return false; }
};

// Successful sends of one opcode on one QP, which is not an atomic's. Takes the first at least.
[[gnu::always_inline]] inline void complete_sends(SendQueue& queue, auto& run) {
  const uint8_t op_own = run.cqe->op_own;
  const Be32 opcode_and_qpn = run.cqe->sop_drop_qpn;
  const SendSlot* const slots = queue.slots.get();
  const uint32_t block_mask = queue.block_mask;
  const uint32_t qpn = queue.qpn;
  const SendSlot* slot = nullptr;
  do {
    slot = &slots[run.cqe->wqe_counter & block_mask];
    auto head = load<Vector32>(slot);
    head[2] = qpn;
    store(run.next, head);
    store(&run.next->byte_len, Vector32{run.cqe->byte_cnt.value()});
  } while (run.advance(op_own, opcode_and_qpn));
  queue.tail = slot->next;
}

// SENDs without immediate data on one connected QP. `take` gives an entry's wr_id.
template <class Take>
[[gnu::always_inline]] inline void complete_receives(uint32_t qpn, auto& run, const Take& take) {
  const uint8_t op_own = run.cqe->op_own;
  const Be32 opcode_and_qpn = run.cqe->sop_drop_qpn;
  const Vector32 head{0, 0, qpn, RDMADEV_WC_RECV << 8};
  do {
    store(run.next, std::bit_cast<Vector64>(head) | Vector64{take(*run.cqe)});
    store(&run.next->byte_len, Vector32{run.cqe->byte_cnt.value()});
  } while (run.advance(op_own, opcode_and_qpn));
}

// False, with nothing taken, unless the first entry is of the common kinds.
[[gnu::always_inline]] inline bool complete_run(const NumberTable<QueuePair>& qps, auto& run) {
  QueuePair* const qp = qps.find(run.cqe->qpn());
  if (qp == nullptr) [[unlikely]] {
    return false;
  }
  if (run.cqe->opcode() == CqeOpcode::req) {
    if (run.cqe->wqe_opcode() > hw::WqeOpcode::rdma_read || qp->send.capacity == 0 ||
        !qp->send.key_changes.empty()) [[unlikely]] {
      return false;
    }
    complete_sends(qp->send, run);
    return true;
  }
  if (run.cqe->opcode() != CqeOpcode::resp_send ||
      (qp->init.qp_type != RDMADEV_QPT_RC && qp->init.qp_type != RDMADEV_QPT_UC)) {
    return false;
  }
  if (auto* shared = static_cast<SharedReceiveQueue*>(qp->init.srq)) {
    if (shared->tags != nullptr) {
      return false;
    }
    complete_receives(qp->number, run,
                      [&](const hw::Cqe& cqe) { return shared->list.take(cqe.wqe_counter); });
    return true;
  }
  if (qp->receive.in_flight() == 0) [[unlikely]] {
    return false;
  }
  run.shorten_to(qp->receive.in_flight());
  complete_receives(qp->number, run, [&](const hw::Cqe&) { return qp->receive.take_oldest(); });
  return true;
}

}  // namespace

void CompletionQueue::publish_consumed() {
  // The device may overwrite an entry once the record has passed it.
  rte_io_rmb();
  rte_io_wmb();
  write_doorbell_record(record_.get(), consumed_ & hw::cq_counter_mask);
}

uint16_t CompletionQueue::poll_running(rdmadev_cq* handle, rdmadev_wc* completions,
                                       uint16_t count) {
  auto& cq = static_cast<CompletionQueue&>(*handle);
  LoneEntry entry{cq.ring_.written(cq.consumed_), completions};
  if (entry.cqe == nullptr) {
    return 0;
  }
  const bool is_alone = count == 1 || (count != 0 && cq.ring_.written(cq.consumed_ + 1) == nullptr);
  if (!is_alone || !complete_run(cq.adapter_.qps, entry)) {
    return poll_runs(cq, completions, count);
  }
  ++cq.consumed_;
  cq.publish_consumed();
  return 1;
}

[[gnu::noinline]] uint16_t CompletionQueue::poll_runs(CompletionQueue& cq, rdmadev_wc* completions,
                                                      uint16_t count) {
  rdmadev_wc* next = completions;
  rdmadev_wc* const end = completions + count;
  while (next != end) {
    const hw::Cqe* const first = cq.ring_.written(cq.consumed_);
    if (first == nullptr) {
      break;
    }
    const uint32_t before_wrap = cq.ring_.size() - (cq.consumed_ & (cq.ring_.size() - 1));
    Run run{first, next, next + std::min<size_t>(end - next, before_wrap)};
    if (complete_run(cq.adapter_.qps, run)) [[likely]] {
      cq.consumed_ += run.next - next;
      next = run.next;
    } else {
      next += cq.complete(*first, *next) ? 1 : 0;
      ++cq.consumed_;
    }
    cq.publish_consumed();
  }
  return next - completions;
}

uint16_t CompletionQueue::poll_backlog(std::span<rdmadev_wc> completions) {
  return backlog_.poll(completions, [&](const hw::Cqe& cqe, rdmadev_wc*& next) {
    next += complete(cqe, *next) ? 1 : 0;
    return true;
  });
}

uint16_t CompletionQueue::flush(std::span<rdmadev_wc> completions) {
  return flush_queues<QueuePair>(*this, completions);
}

bool CompletionQueue::has_software_completions() {
  return !backlog_.empty() || (device.has_failed() && ring_.written(consumed_) != nullptr) ||
         any_to_flush<QueuePair>(*this);
}

[[gnu::noinline]] bool CompletionQueue::complete(const hw::Cqe& cqe, rdmadev_wc& completion) {
  completion = {.qp_num = cqe.qpn()};
  switch (cqe.opcode()) {
    case CqeOpcode::req:
      return complete_send(adapter_.qps.find(cqe.qpn()), cqe, completion);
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
    if (qp->special_type != 0) {
      completion.imm_data = (cqe.imm_inval_pkey & UINT16_MAX) | special_qp::pkey_is_value;
    }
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
