// Turning CQEs into completions. rings/polled_queue.hpp drives it, and poll.cpp has the rare ones.
#pragma once

#include "pmd/qedr/driver/completion_queue.hpp"
#include "pmd/qedr/driver/queue_pair.hpp"
#include "pmd/qedr/driver/shared_receive_queue.hpp"

namespace rdmadev::qedr {

inline Vector32 completion_head(uint64_t wr_id, uint32_t qpn, uint32_t opcode_and_flags) {
  return std::bit_cast<Vector32>(Vector64{wr_id, uint64_t{opcode_and_flags} << 32 | qpn});
}

// It takes the entries that answer exactly one signalled request, and says whether there was any.
template <class Run>
bool complete_sends(QueuePair& qp, Run& run) {
  SendQueue& queue = qp.send;
  const SendSlot* const slots = queue.slots.get();
  const uint32_t mask = queue.mask;
  const uint16_t head = queue.cursor.head;
  const uint32_t number = qp.number;
  uint16_t tail = queue.tail;
  uint16_t signals = queue.signals_retired;
  do {
    const uint16_t last = run.cqe->sq_cons() - 1;
    if (static_cast<uint16_t>(last - tail) >= static_cast<uint16_t>(head - tail)) [[unlikely]] {
      break;
    }
    const SendSlot& slot = slots[last & mask];
    if (slot.signals != static_cast<uint16_t>(signals + 1) || !slot.is_signalled()) [[unlikely]] {
      break;
    }
    ++signals;
    tail = last + 1;
    Run::Writer::put_send(*run.next,
                          completion_head(slot.wr_id, number, opcode_and_flags(slot.wc_opcode, 0)),
                          slot.byte_len);
  } while (run.advance());
  queue.signals_retired = signals;
  return std::exchange(queue.tail, tail) != tail;
}

// `take_id` gives an entry's wr_id.
template <class Run>
void complete_receives(const QueuePair& qp, Run& run, const auto& take_id) {
  const auto has = [flags = run.cqe->flags](uint8_t flag) { return (flags & flag) != 0; };
  const uint32_t word_flag = has(hw::cqe_flag::imm)   ? RDMADEV_WC_WITH_IMM
                             : has(hw::cqe_flag::inv) ? RDMADEV_WC_WITH_INV
                                                      : 0;
  const uint32_t kind = opcode_and_flags(
      has(hw::cqe_flag::rdma) ? RDMADEV_WC_RECV_RDMA_WITH_IMM : RDMADEV_WC_RECV, word_flag);
  const uint32_t number = qp.number;
  do {
    const hw::Cqe& cqe = *run.cqe;
    Run::Writer::put_receive(
        *run.next, {completion_head(take_id(cqe), number, kind),
                    Vector32{cqe.length, word_flag != 0 ? cqe.imm_data_or_inv_r_key : 0}});
  } while (run.advance());
}

template <class Run>
bool CompletionQueue::complete_run(Run& run) {
  const hw::Cqe& first = *run.cqe;
  QueuePair* const qp = adapter_.qps.find(first.qp_handle);
  if (qp == nullptr || first.status != 0) [[unlikely]] {
    return false;
  }
  if (first.type() == hw::CqeType::requester) {
    if (!complete_sends(*qp, run)) [[unlikely]] {
      return false;
    }
    qp->send.key_changes.retire_successes(qp->send.tail, qp->send.cursor.head);
    return true;
  }
  if (first.type() == hw::CqeType::responder_srq && qp->init.srq != nullptr) {
    SharedRing& shared = static_cast<SharedReceiveQueue*>(qp->init.srq)->list;
    complete_receives(*qp, run, [&](const hw::Cqe& cqe) {
      ++shared.completed;
      return cqe.srq_wr_id;
    });
    return true;
  }
  if (first.type() != hw::CqeType::responder_rq || qp->receive.in_flight() == 0) [[unlikely]] {
    return false;
  }
  run.shorten_to(qp->receive.in_flight());
  complete_receives(*qp, run, [&](const hw::Cqe&) { return qp->receive.take_oldest(); });
  return true;
}

}  // namespace rdmadev::qedr
