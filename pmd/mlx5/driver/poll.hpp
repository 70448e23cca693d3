// Turning CQEs into completions. rings/polled_queue.hpp drives it, and poll.cpp has the rare ones.
#pragma once

#include "lib/rdmadev/mad_port.hpp"
#include "pmd/mlx5/driver/completion_queue.hpp"
#include "pmd/mlx5/driver/cqe_scatter.hpp"
#include "pmd/mlx5/driver/queue_pair.hpp"
#include "pmd/mlx5/driver/shared_receive_queue.hpp"

namespace rdmadev::mlx5 {

// This takes fewer instructions than swapping the two bytes alone.
inline uint32_t wqe_counter_of(const hw::Cqe& cqe) { return load<Be32>(&cqe.wqe_counter) >> 16; }

template <class Run>
void complete_sends(QueuePair& qp, Run& run) {
  const SendCursor cursor = qp.send.cursor;
  const Vector32 number{0, 0, qp.number, 0};
  const SendSlot* slot = nullptr;
  do {
    const hw::Cqe& cqe = *run.cqe;
    slot = cursor.slot_at(cursor.slot_offset(wqe_counter_of(cqe)));
    uint32_t length = cqe.byte_cnt;
    if (cqe.wqe_opcode() > hw::WqeOpcode::rdma_read) [[unlikely]] {
      length = cqe.wqe_opcode() <= hw::WqeOpcode::atomic_fa ? sizeof(uint64_t) : length;
    }
    constexpr Vector32 id_and_opcode{~0U, ~0U, 0, opcode_and_flags(UINT8_MAX, 0)};
    Run::Writer::put_send(*run.next, (load<Vector32>(slot) & id_and_opcode) | number, length);
  } while (run.advance());
  qp.send.tail = slot->summary;
}

inline const ReceiveKind& receive_kind(hw::CqeOpcode opcode) {
  return receive_kinds[size_t{to_underlying(opcode)} - to_underlying(hw::CqeOpcode::resp_wr_imm)];
}

inline Vector32 length_and_word(const hw::Cqe& cqe) {
  static_assert(offsetof(hw::Cqe, byte_cnt) == offsetof(hw::Cqe, srqn_uidx) + 12);
  return std::bit_cast<Vector32>(pick_bytes<15, 14, 13, 12, 7, 6, 5, 4, 0, 0, 0, 0, 0, 0, 0, 0>(
      load<Vector8>(&cqe.srqn_uidx)));
}

// Fills rdmadev_wc's `ud`.
inline void describe_datagram(const hw::Cqe& cqe, const QueuePair& qp, CompletionHalves& halves) {
  const uint32_t flags_and_qpn = cqe.flags_rqpn;
  const uint32_t sl_or_header_type = flags_and_qpn >> hw::cqe_sl_shift & 0xf;
  static constexpr uint32_t ip_versions[] = {0, 6U << 24, 4U << 24, 0};
  halves.rest[2] = flags_and_qpn & 0xffffff;
  halves.rest[3] = qp.is_on_ethernet ? ip_versions[sl_or_header_type & 3]
                                     : cqe.slid | sl_or_header_type << 16 |
                                           (cqe.ml_path & hw::av_path_bits_mask) << 24;
  if ((flags_and_qpn >> hw::cqe_grh_shift & 3) != 0) {
    halves.head |= Vector32{0, 0, 0, opcode_and_flags(0, RDMADEV_WC_GRH)};
  }
  if (qp.special_type != 0) [[unlikely]] {
    halves.rest[1] = (cqe.imm_inval_pkey & UINT16_MAX) | special_qp::pkey_is_value;
  }
}

// `datagram_qp` is null unless the QP is UD. `takes_next()` is asked about each entry after the
// first.
template <class Run>
void complete_receives(auto& queue, const QueuePair* datagram_qp, Run& run,
                       const auto& takes_next) {
  const ReceiveKind& kind = receive_kind(run.cqe->opcode());
  Vector32 head = kind.head;
  head[2] = run.cqe->qpn();
  const Vector32 kept = kind.kept;
  auto taker = queue.taker();
  do {
    const hw::Cqe& cqe = *run.cqe;
    CompletionHalves halves{
        head | std::bit_cast<Vector32>(Vector64{taker.take(wqe_counter_of(cqe))}),
        length_and_word(cqe) & kept};
    if (datagram_qp != nullptr) {
      describe_datagram(cqe, *datagram_qp, halves);
    }
    Run::Writer::put_receive(*run.next, halves);
  } while (run.advance() && takes_next());
  queue.finish(taker);
}

// As complete_receives(), for entries that hold their payloads. It stops at one that
// scatter_to_first() cannot place, and returns false if that is the first.
template <class Run>
bool complete_short_receives(auto& queue, const Adapter& adapter, const rdmadev_pd* pd, Run& run) {
  const auto scatter = [&]() {
    return scatter_to_first(adapter, pd, *run.cqe, queue.segments_at(run.cqe->wqe_counter)[0]);
  };
  if (!scatter()) [[unlikely]] {
    return false;
  }
  complete_receives(queue, nullptr, run, scatter);
  return true;
}

// An XRC entry names its queue, since the QP has none and may be gone.
inline SharedReceiveQueue* CompletionQueue::xrc_queue_of(const hw::Cqe& cqe) const {
  if (!serves_shared_queues.load(std::memory_order_relaxed)) [[likely]] {
    return nullptr;
  }
  SharedReceiveQueue* const named = adapter_.srqs.find(cqe.srqn_uidx);
  return named != nullptr && named->attr.cq == this && named->attr.srq_type == RDMADEV_SRQT_XRC
             ? named
             : nullptr;
}

// Returns false, with nothing taken, if the first entry is rare.
template <class Run>
bool CompletionQueue::complete_run(Run& run) {
  const hw::Cqe& first = *run.cqe;
  if (first.opcode() == hw::CqeOpcode::req) {
    QueuePair* const qp = adapter_.qps.find(first.qpn());
    // A lone entry makes no call, so that it needs no stack frame.
    if (qp == nullptr || qp->send.capacity == 0 || (Run::is_alone && !qp->send.key_changes.empty()))
        [[unlikely]] {
      return false;
    }
    complete_sends(*qp, run);
    if constexpr (!Run::is_alone) {
      qp->send.retire_key_changes(false);
    }
    return true;
  }
  if (first.opcode() > hw::CqeOpcode::resp_send_inv) [[unlikely]] {
    return false;
  }
  if (SharedReceiveQueue* const xrc = xrc_queue_of(first)) {
    // One XRC QP fills many queues.
    complete_receives(xrc->list, nullptr, run, [&run, raw_srqn = first.srqn_uidx.raw()] {
      return run.cqe->srqn_uidx.raw() == raw_srqn;
    });
    return true;
  }
  QueuePair* const qp = adapter_.qps.find(first.qpn());
  if (qp == nullptr) [[unlikely]] {
    return false;
  }
  const QueuePair* const datagram_qp = qp->init.qp_type == RDMADEV_QPT_UD ? qp : nullptr;
  if (auto* const shared = static_cast<SharedReceiveQueue*>(qp->init.srq)) {
    if (shared->tags != nullptr) [[unlikely]] {
      if (first.app == hw::cqe_app_tag_matching) {
        return false;
      }
      run.shorten_to(1);
    }
    if (holds_payload(first)) {
      return complete_short_receives(shared->list, adapter_, shared->pd, run);
    }
    complete_receives(shared->list, datagram_qp, run, std::true_type{});
    return true;
  }
  if (qp->receive.in_flight() == 0) [[unlikely]] {
    return false;
  }
  run.shorten_to(qp->receive.in_flight());
  if (holds_payload(first)) {
    return complete_short_receives(qp->receive, adapter_, qp->pd, run);
  }
  complete_receives(qp->receive, datagram_qp, run, std::true_type{});
  return true;
}

}  // namespace rdmadev::mlx5
