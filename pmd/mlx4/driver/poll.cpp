// Turning CQEs into completions.
#include "pmd/mlx4/driver/completion_queue.hpp"
#include "pmd/mlx4/driver/queue_pair.hpp"
#include "pmd/mlx4/driver/shared_receive_queue.hpp"

namespace rdmadev::mlx4 {
namespace {

using hw::CqeOpcode;

void describe_datagram(const hw::Cqe& cqe, const QueuePair& qp, rdmadev_wc& completion) {
  constexpr uint32_t seven_bits = 0x7f;
  completion.ud.src_qp = cqe.rqpn();
  completion.wc_flags |= (cqe.g_mlpath_rqpn & hw::cqe_grh) != 0 ? RDMADEV_WC_GRH : 0;
  if (qp.adapter.port.is_ethernet()) {
    completion.ud.sl =
        (cqe.vlan_my_qpn & hw::cqe_cvlan_present) != 0 ? cqe.sl_vid >> hw::cqe_priority_shift : 0;
    return;
  }
  completion.ud.slid = cqe.rlid;
  completion.ud.sl = cqe.sl_vid >> hw::cqe_ib_sl_shift;
  completion.ud.path_bits = cqe.g_mlpath_rqpn >> hw::cqe_path_bits_shift & seven_bits;
  if (qp.builds_headers()) {
    completion.imm_data = cqe.immed_rss_invalid & seven_bits;
  }
}

// Takes successful SENDs, WRITEs, READs or plain receives of one QP, for as long as they follow one
// another. `take` gives an entry's completion.
template <bool alone, class Take>
[[gnu::always_inline]] inline rdmadev_wc* take_run(const EntryRing<hw::Cqe> ring, uint32_t counter,
                                                   const hw::Cqe* cqe, rdmadev_wc* next,
                                                   const rdmadev_wc* end, const Take& take) {
  const uint32_t qpn = cqe->vlan_my_qpn.raw();
  const uint8_t kind = cqe->owner_sr_opcode;
  do {
    take(*cqe, *next);
    store(&next->byte_len, Vector32{cqe->byte_cnt.value()});
  } while (++next != end && !alone && (cqe = ring.written(++counter)) != nullptr &&
           cqe->owner_sr_opcode == kind && cqe->vlan_my_qpn.raw() == qpn);
  return next;
}

// Returns `next`, with nothing taken, unless the entry is of the common kinds.
template <bool alone>
[[gnu::always_inline]] inline rdmadev_wc* take_common(const EntryRing<hw::Cqe>& ring,
                                                      uint32_t counter, const hw::Cqe& first,
                                                      QueuePair& qp, rdmadev_wc* next,
                                                      rdmadev_wc* end) {
  if (first.is_send()) {
    SendQueue& queue = qp.send;
    if (first.opcode() > to_underlying(hw::WqeOpcode::rdma_read) || !queue.key_changes.empty())
        [[unlikely]] {
      return next;
    }
    const SendSlot* const slots = queue.slots.get();
    const uint32_t mask = queue.size - 1;
    const Vector32 number{0, 0, qp.number, 0};
    uint16_t last = 0;
    next = take_run<alone>(ring, counter, &first, next, end,
                           [&](const hw::Cqe& cqe, rdmadev_wc& completion) {
                             last = cqe.wqe_index;
                             store(&completion, load<Vector32>(&slots[last & mask]) | number);
                           });
    queue.tail = last + 1;
    return next;
  }
  if (first.opcode() != to_underlying(CqeOpcode::send) || qp.init.qp_type == RDMADEV_QPT_UD) {
    return next;
  }
  const auto head = std::bit_cast<Vector64>(Vector32{0, 0, qp.number, RDMADEV_WC_RECV << 8});
  if (auto* shared = static_cast<SharedReceiveQueue*>(qp.init.srq)) {
    return take_run<alone>(ring, counter, &first, next, end,
                           [&](const hw::Cqe& cqe, rdmadev_wc& completion) {
                             store(&completion, head | Vector64{shared->list.take(cqe.wqe_index)});
                           });
  }
  if (qp.receive.in_flight() == 0) {
    return next;
  }
  return take_run<alone>(ring, counter, &first, next, std::min(end, next + qp.receive.in_flight()),
                         [&](const hw::Cqe&, rdmadev_wc& completion) {
                           store(&completion, head | Vector64{qp.receive.take_oldest()});
                         });
}

}  // namespace

void CompletionQueue::publish_consumed() {
  // The device may overwrite an entry once the record has passed it.
  rte_io_rmb();
  rte_io_wmb();
  write_doorbell_record(record_.get(), consumed_ & hw::cq_counter_mask);
}

// A lone entry needs no loop, and so no stack frame.
uint16_t CompletionQueue::poll_running(rdmadev_cq* handle, rdmadev_wc* completions,
                                       uint16_t count) {
  auto& cq = static_cast<CompletionQueue&>(*handle);
  const EntryRing<hw::Cqe>& ring = cq.buffer_.ring;
  const hw::Cqe* const cqe = ring.written(cq.consumed_);
  if (cqe == nullptr) {
    return 0;
  }
  const bool alone = count == 1 || (count != 0 && ring.written(cq.consumed_ + 1) == nullptr);
  QueuePair* const qp = alone ? cq.adapter_.qps.find(cqe->qpn()) : nullptr;
  if (qp == nullptr ||
      take_common<true>(ring, 0, *cqe, *qp, completions, completions + 1) == completions) {
    return poll_runs(cq, completions, count);
  }
  ++cq.consumed_;
  cq.publish_consumed();
  return 1;
}

[[gnu::noinline]] uint16_t CompletionQueue::poll_runs(CompletionQueue& cq, rdmadev_wc* completions,
                                                      uint16_t count) {
  const EntryRing<hw::Cqe>& ring = cq.buffer_.ring;
  rdmadev_wc* next = completions;
  rdmadev_wc* const end = completions + count;
  for (const hw::Cqe* cqe = nullptr; next != end && (cqe = ring.written(cq.consumed_)) != nullptr;
       cq.publish_consumed()) {
    QueuePair* const qp = cq.adapter_.qps.find(cqe->qpn());
    rdmadev_wc* const after =
        qp != nullptr ? take_common<false>(ring, cq.consumed_, *cqe, *qp, next, end) : next;
    if (after != next) [[likely]] {
      cq.consumed_ += after - next;
      next = after;
    } else {
      next += cq.complete(*cqe, *next) ? 1 : 0;
      ++cq.consumed_;
    }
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
  return !backlog_.empty() || (device.has_failed() && buffer_.ring.written(consumed_) != nullptr) ||
         any_to_flush<QueuePair>(*this);
}

[[gnu::noinline]] bool CompletionQueue::complete(const hw::Cqe& cqe, rdmadev_wc& completion) {
  QueuePair* const qp = adapter_.qps.find(cqe.qpn());
  const CqeOpcode opcode{cqe.opcode()};
  const bool failed = opcode == CqeOpcode::error;
  completion = {.qp_num = cqe.qpn(), .byte_len = cqe.byte_cnt};
  if (failed) {
    const auto error = std::bit_cast<hw::ErrorCqe>(cqe);
    completion.status = status_of(error.syndrome);
    completion.vendor_err = error.vendor_err_syndrome;
    if (qp != nullptr) {
      note_failure(*qp, completion.status, cqe.is_send());
    }
  }
  if (cqe.is_send()) {
    if (qp == nullptr || qp->send.in_flight() == 0) {
      return false;
    }
    const SendSlot& slot = qp->send.retire(cqe.wqe_index, failed);
    completion.wr_id = slot.wr_id;
    completion.opcode = slot.wc_opcode;
    if (cqe.opcode() >= to_underlying(hw::WqeOpcode::atomic_cs) &&
        cqe.opcode() <= to_underlying(hw::WqeOpcode::masked_atomic_fa)) {
      completion.byte_len = sizeof(uint64_t);
    }
    return true;
  }
  completion.opcode =
      opcode == CqeOpcode::rdma_write_imm ? RDMADEV_WC_RECV_RDMA_WITH_IMM : RDMADEV_WC_RECV;
  if (!failed && opcode != CqeOpcode::send) {
    completion.imm_data = cqe.immed_rss_invalid;
    completion.wc_flags =
        opcode == CqeOpcode::send_inval ? RDMADEV_WC_WITH_INV : RDMADEV_WC_WITH_IMM;
  }
  if (!failed && qp != nullptr && qp->init.qp_type == RDMADEV_QPT_UD) {
    describe_datagram(cqe, *qp, completion);
  }
  return take_receive(cqe, qp, completion);
}

bool CompletionQueue::take_receive(const hw::Cqe& cqe, QueuePair* qp, rdmadev_wc& completion) {
  auto* shared = qp == nullptr ? nullptr : static_cast<SharedReceiveQueue*>(qp->init.srq);
  if (is_xrc_receive(cqe)) {
    shared = adapter_.srqs.find(cqe.rqpn());
  }
  if (shared != nullptr) {
    completion.wr_id = shared->list.take(cqe.wqe_index);
    return true;
  }
  if (qp == nullptr || qp->receive.in_flight() == 0) {
    return false;
  }
  completion.wr_id = qp->receive.take_oldest();
  return true;
}

}  // namespace rdmadev::mlx4
