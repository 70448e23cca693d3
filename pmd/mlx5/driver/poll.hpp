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
  SendQueue& queue = qp.send;
  const SlotRing slots = queue.slots;
  const Vector32 number = qp.number_in_completion;
  const SendSlot* slot = nullptr;
  do {
    const hw::Cqe& cqe = *run.cqe;
    slot = slots.at(slots.offset_in(load<Be32>(&cqe.wqe_counter)));
    // The later opcodes are atomics, and key changes, whose length means nothing.
    const uint32_t length = load<hw::WqeOpcode>(&cqe.sop_drop_qpn) > hw::WqeOpcode::rdma_read
                                ? sizeof(uint64_t)
                                : cqe.byte_cnt.value();
    constexpr Vector32 id_and_opcode{~0U, ~0U, 0, opcode_and_flags(UINT8_MAX, 0)};
    Run::Writer::put_send(*run.next, (load<Vector32>(slot) & id_and_opcode) | number, length);
  } while (run.advance());
  queue.tail = slot->summary;
  if (!queue.key_changes.empty()) [[unlikely]] {
    queue.key_changes.retire_successes(queue.tail.request + 1, queue.posted_requests());
  }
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
  static_assert(offsetof(hw::Cqe, ml_path) == 17 && offsetof(hw::Cqe, slid) == 22 &&
                offsetof(hw::Cqe, flags_rqpn) == 24);
  // The sender's QP, its LID, the SL and the path bits.
  const auto sender =
      std::bit_cast<Vector32>(pick_bytes<0, 0, 0, 0, 0, 0, 0, 0, 11, 10, 9, 0, 7, 6, 8, 1>(
          load<Vector8>(&cqe.rss_hash_type)));
  const uint32_t flags_and_sl = load<uint8_t>(&cqe.flags_rqpn);
  if (qp.is_on_ethernet) {
    static constexpr Vector32 ip_versions[] = {{}, {0, 0, 0, 6U << 24}, {0, 0, 0, 4U << 24}, {}};
    halves.rest |= (sender & Vector32{0, 0, 0xffffff}) | ip_versions[flags_and_sl & 3];
  } else {
    halves.rest |= sender & Vector32{0, 0, 0xffffff, hw::av_path_bits_mask << 24 | 0xfffff};
  }
  if ((flags_and_sl >> (hw::cqe_grh_shift - hw::cqe_sl_shift) & 3) != 0) {
    halves.head |= Vector32{0, 0, 0, opcode_and_flags(0, RDMADEV_WC_GRH)};
  }
  if (qp.special_type != 0) [[unlikely]] {
    halves.rest[1] = (cqe.imm_inval_pkey & UINT16_MAX) | special_qp::pkey_is_value;
  }
}

// `qp` may be null unless it is UD. `takes_next()` is asked about each entry after the first.
template <class Run>
void complete_receives(auto& queue, const QueuePair* qp, Run& run, const auto& takes_next) {
  const ReceiveKind& kind = receive_kind(run.cqe->opcode());
  const Vector32 head =
      kind.head | (qp != nullptr ? qp->number_in_completion : Vector32{0, 0, run.cqe->qpn(), 0});
  const Vector32 kept = kind.kept;
  do {
    const hw::Cqe& cqe = *run.cqe;
    CompletionHalves halves{
        head | std::bit_cast<Vector32>(Vector64{queue.take(wqe_counter_of(cqe))}),
        length_and_word(cqe) & kept};
    if (qp != nullptr && qp->init.qp_type == RDMADEV_QPT_UD) {
      describe_datagram(cqe, *qp, halves);
    }
    Run::Writer::put_receive(*run.next, halves);
  } while (run.advance() && takes_next());
}

// As complete_receives(), for entries that hold their payloads. It stops at one that
// scatter_to_first() cannot place, and returns false if that is the first.
template <class Run>
bool complete_short_receives(auto& queue, const Adapter& adapter, const rdmadev_pd* pd, Run& run) {
  const auto scatter = [&]() {
    return scatter_to_first(adapter, pd, *run.cqe, queue.segments_at(run.cqe->wqe_counter)[0]);
  };
  // The copy needs registers that every lone completion would have to save.
  if (Run::is_alone || !scatter()) [[unlikely]] {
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
  static_assert(to_underlying(hw::CqeOpcode::req) == 0);
  if (first.op_own < 1 << hw::cqe_opcode_shift) {
    QueuePair* const qp = adapter_.qps.find(first.qpn());
    if (qp == nullptr || qp->send.slots.first == nullptr) [[unlikely]] {
      return false;
    }
    complete_sends(*qp, run);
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
    complete_receives(shared->list, qp, run, std::true_type{});
    return true;
  }
  if (qp->receive.in_flight() == 0) [[unlikely]] {
    return false;
  }
  run.shorten_to(qp->receive.in_flight());
  if (holds_payload(first)) {
    return complete_short_receives(qp->receive, adapter_, qp->pd, run);
  }
  complete_receives(qp->receive, qp, run, std::true_type{});
  return true;
}

}  // namespace rdmadev::mlx5
