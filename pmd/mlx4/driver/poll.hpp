// Turning CQEs into completions. rings/polled_queue.hpp drives it, and poll.cpp has the failures.
#pragma once

#include "pmd/mlx4/driver/completion_queue.hpp"
#include "pmd/mlx4/driver/queue_pair.hpp"
#include "pmd/mlx4/driver/shared_receive_queue.hpp"

namespace rdmadev::mlx4 {

template <class Run>
void complete_sends(QueuePair& qp, Run& run) {
  const SendSlot* const slots = qp.send.slots.get();
  const uint32_t mask = qp.send.size - 1;
  const Vector32 number{0, 0, qp.number, 0};
  uint16_t counter = 0;
  do {
    const hw::Cqe& cqe = *run.cqe;
    counter = cqe.wqe_index;
    const auto head = load<Vector32>(&slots[counter & mask]) | number;
    // The later opcodes are atomics, and key changes, whose length means nothing.
    const uint32_t length = hw::WqeOpcode{cqe.opcode()} > hw::WqeOpcode::rdma_read
                                ? sizeof(uint64_t)
                                : cqe.byte_cnt.value();
    Run::Writer::put_send(*run.next, head, length);
  } while (run.advance());
  qp.send.tail = counter + 1;
}

// Fills rdmadev_wc's `ud`.
inline void describe_datagram(const hw::Cqe& cqe, const QueuePair& qp, CompletionHalves& halves) {
  constexpr uint32_t seven_bits = 0x7f;
  const uint32_t source = cqe.g_mlpath_rqpn;
  halves.rest[2] = source & hw::cqe_qpn_mask;
  if ((source & hw::cqe_grh) != 0) {
    halves.head |= Vector32{0, 0, 0, opcode_and_flags(0, RDMADEV_WC_GRH)};
  }
  if (!qp.adapter.port.is_ethernet()) {
    halves.rest[3] = cqe.rlid | cqe.sl_vid >> hw::cqe_ib_sl_shift << 16 |
                     (source >> hw::cqe_path_bits_shift & seven_bits) << 24;
    if (qp.builds_headers()) [[unlikely]] {
      halves.rest[1] = cqe.immed_rss_invalid & seven_bits;  // the P_Key's index
    }
  } else if ((cqe.vlan_my_qpn & hw::cqe_cvlan_present) != 0) {
    halves.rest[3] = cqe.sl_vid >> hw::cqe_priority_shift << 16;
  }
}

// For XRC, where one QP fills many queues, `qp` is null.
template <class Run>
void complete_receives(auto& queue, const QueuePair* qp, Run& run) {
  const Vector32 number{0, 0, run.cqe->qpn(), 0};
  const uint32_t srq_number = run.cqe->rqpn();
  do {
    const hw::Cqe& cqe = *run.cqe;
    const ReceiveKind& kind = receive_kinds[cqe.opcode() % receive_kinds.size()];
    const auto id = std::bit_cast<Vector32>(Vector64{queue.take(cqe.wqe_index)});
    CompletionHalves halves{id | number | kind.head,
                            Vector32{cqe.byte_cnt, cqe.immed_rss_invalid} & kind.kept};
    if (qp != nullptr && qp->init.qp_type == RDMADEV_QPT_UD) {
      describe_datagram(cqe, *qp, halves);
    }
    Run::Writer::put_receive(*run.next, halves);
  } while (run.advance() && (qp != nullptr || run.cqe->rqpn() == srq_number));
}

template <class Run>
bool CompletionQueue::complete_run(Run& run) {
  const hw::Cqe& first = *run.cqe;
  if (first.opcode() >= to_underlying(hw::CqeOpcode::error)) [[unlikely]] {
    return false;
  }
  if (is_xrc_receive(first)) {
    SharedReceiveQueue* const named = adapter_.srqs.find(first.rqpn());
    if (named != nullptr) {
      complete_receives(named->list, nullptr, run);
    }
    return named != nullptr;
  }
  QueuePair* const qp = adapter_.qps.find(first.qpn());
  if (qp == nullptr) [[unlikely]] {
    return false;
  }
  if (first.is_send()) {
    complete_sends(*qp, run);
    qp->send.key_changes.retire_successes(qp->send.tail, qp->send.cursor.head);
    return true;
  }
  if (auto* const shared = static_cast<SharedReceiveQueue*>(qp->init.srq)) {
    complete_receives(shared->list, qp, run);
    return true;
  }
  if (qp->receive.in_flight() == 0) [[unlikely]] {
    return false;
  }
  run.shorten_to(qp->receive.in_flight());
  complete_receives(qp->receive, qp, run);
  return true;
}

}  // namespace rdmadev::mlx4
