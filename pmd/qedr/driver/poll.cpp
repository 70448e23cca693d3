// Turning CQEs into completions.
#include "lib/base/vector.hpp"
#include "pmd/qedr/driver/completion_queue.hpp"
#include "pmd/qedr/driver/queue_pair.hpp"
#include "pmd/qedr/driver/shared_receive_queue.hpp"

namespace rdmadev::qedr {
namespace {

using hw::CqeType;

rdmadev_wc_status status_of(hw::RequesterStatus status) {
  constexpr std::array statuses{
      RDMADEV_WC_SUCCESS,           RDMADEV_WC_BAD_RESP_ERR,   RDMADEV_WC_LOC_LEN_ERR,
      RDMADEV_WC_LOC_QP_OP_ERR,     RDMADEV_WC_LOC_PROT_ERR,   RDMADEV_WC_MW_BIND_ERR,
      RDMADEV_WC_REM_INV_REQ_ERR,   RDMADEV_WC_REM_ACCESS_ERR, RDMADEV_WC_REM_OP_ERR,
      RDMADEV_WC_RNR_RETRY_EXC_ERR, RDMADEV_WC_RETRY_EXC_ERR,  RDMADEV_WC_WR_FLUSH_ERR};
  static_assert(statuses.size() ==
                to_underlying(hw::RequesterStatus::work_request_flushed_err) + 1);
  return to_underlying(status) < statuses.size() ? statuses[to_underlying(status)]
                                                 : RDMADEV_WC_GENERAL_ERR;
}

rdmadev_wc_status status_of(hw::ResponderStatus status) {
  constexpr std::array statuses{RDMADEV_WC_SUCCESS,         RDMADEV_WC_LOC_ACCESS_ERR,
                                RDMADEV_WC_LOC_LEN_ERR,     RDMADEV_WC_LOC_QP_OP_ERR,
                                RDMADEV_WC_LOC_PROT_ERR,    RDMADEV_WC_MW_BIND_ERR,
                                RDMADEV_WC_REM_INV_REQ_ERR, RDMADEV_WC_WR_FLUSH_ERR};
  static_assert(statuses.size() ==
                to_underlying(hw::ResponderStatus::work_request_flushed_err) + 1);
  return to_underlying(status) < statuses.size() ? statuses[to_underlying(status)]
                                                 : RDMADEV_WC_GENERAL_ERR;
}

void store_success(rdmadev_wc& completion, uint64_t wr_id, uint32_t qpn, uint8_t opcode,
                   uint32_t bytes) {
  completion.wr_id = wr_id;
  store(&completion.qp_num, uint64_t{opcode} << 40 | qpn);
  store(&completion.byte_len, Vector32{bytes});
}

// An entry's status and flags, without its toggle, if it is a plain success.
constexpr uint16_t plain(CqeType type) { return to_underlying(type) << hw::cqe_type_shift; }

// Takes an entry that gives one successful completion with nothing special, and else nothing.
[[gnu::always_inline]] inline bool take_plain(const hw::Cqe& cqe, QueuePair& qp,
                                              rdmadev_wc& completion) {
  const uint16_t kind = load<uint16_t>(&cqe.flags) & ~uint16_t{hw::cqe_flag::toggle};
  if (kind == plain(CqeType::requester)) {
    SendQueue& queue = qp.send;
    const uint16_t last = cqe.sq_cons() - 1;
    if (static_cast<uint16_t>(last - queue.tail) >= queue.in_flight() || !queue.key_changes.empty())
        [[unlikely]] {
      return false;
    }
    // The firmware may answer several signalled requests with one entry.
    const SendSlot& slot = queue.slots[last & queue.mask];
    if (slot.signals != static_cast<uint16_t>(queue.signals_retired + 1) || !slot.is_signalled())
        [[unlikely]] {
      return false;
    }
    queue.signals_retired = slot.signals;
    queue.tail = last + 1;
    store_success(completion, slot.wr_id, qp.number, slot.wc_opcode, slot.byte_len);
    return true;
  }
  if (kind == plain(CqeType::responder_rq) && qp.receive.in_flight() != 0) {
    store_success(completion, qp.receive.take_oldest(), qp.number, RDMADEV_WC_RECV, cqe.length);
    return true;
  }
  if (kind == plain(CqeType::responder_srq) && qp.init.srq != nullptr) {
    static_cast<SharedReceiveQueue*>(qp.init.srq)->note_completion();
    store_success(completion, cqe.srq_wr_id, qp.number, RDMADEV_WC_RECV, cqe.length);
    return true;
  }
  return false;
}

// An error belongs to the entry's last request, and a flush to them all.
bool complete_sends(const hw::Cqe& cqe, QueuePair& qp, rdmadev_wc*& next, const rdmadev_wc* end) {
  SendQueue& queue = qp.send;
  const rdmadev_wc_status outcome = status_of(hw::RequesterStatus{cqe.status});
  uint16_t left = cqe.sq_cons() - queue.tail;
  if (left > queue.in_flight()) {
    return true;
  }
  for (; left != 0 && next != end; --left) {
    const rdmadev_wc_status status =
        left == 1 || outcome == RDMADEV_WC_WR_FLUSH_ERR ? outcome : RDMADEV_WC_SUCCESS;
    const SendSlot& slot = queue.retire_oldest(status != RDMADEV_WC_SUCCESS);
    if (status != RDMADEV_WC_SUCCESS) {
      note_failure(qp, status, true);
      *next++ = {.wr_id = slot.wr_id,
                 .qp_num = qp.number,
                 .status = static_cast<uint8_t>(status),
                 .vendor_err = cqe.status};
    } else if (slot.is_signalled()) {
      store_success(*next++, slot.wr_id, qp.number, slot.wc_opcode, slot.byte_len);
    }
  }
  return left == 0;
}

void describe_receive(const hw::Cqe& cqe, QueuePair& qp, uint64_t wr_id, rdmadev_wc& completion) {
  store_success(
      completion, wr_id, qp.number,
      (cqe.flags & hw::cqe_flag::rdma) != 0 ? RDMADEV_WC_RECV_RDMA_WITH_IMM : RDMADEV_WC_RECV,
      cqe.length);
  completion.status = status_of(hw::ResponderStatus{cqe.status});
  if (completion.status != RDMADEV_WC_SUCCESS) {
    note_failure(qp, completion.status, false);
    completion.vendor_err = cqe.status;
  } else if ((cqe.flags & (hw::cqe_flag::imm | hw::cqe_flag::inv)) != 0) {
    completion.wc_flags =
        (cqe.flags & hw::cqe_flag::imm) != 0 ? RDMADEV_WC_WITH_IMM : RDMADEV_WC_WITH_INV;
    completion.imm_data = cqe.imm_data_or_inv_r_key;
  }
}

bool complete_receives(const hw::Cqe& cqe, QueuePair& qp, rdmadev_wc*& next,
                       const rdmadev_wc* end) {
  const bool flush =
      hw::ResponderStatus{cqe.status} == hw::ResponderStatus::work_request_flushed_err;
  uint16_t left = flush ? cqe.rq_cons_or_srq_id - qp.receive.tail : 1;
  if (left > qp.receive.in_flight()) {
    return true;
  }
  for (; left != 0 && next != end; --left) {
    describe_receive(cqe, qp, qp.receive.take_oldest(), *next++);
  }
  return left == 0;
}

}  // namespace

// A lone entry needs no loop, and so no stack frame.
uint16_t CompletionQueue::poll_running(rdmadev_cq* handle, rdmadev_wc* completions,
                                       uint16_t count) {
  auto& cq = static_cast<CompletionQueue&>(*handle);
  const hw::Cqe* const cqe = cq.ring_.written(cq.consumed_);
  if (cqe == nullptr) {
    return 0;
  }
  const bool alone = count == 1 || (count != 0 && cq.ring_.written(cq.consumed_ + 1) == nullptr);
  QueuePair* const qp = alone ? cq.adapter_.qps.find(cqe->qp_handle) : nullptr;
  if (qp == nullptr || !take_plain(*cqe, *qp, *completions)) {
    return poll_many(cq, completions, count);
  }
  return ++cq.consumed_ - cq.published_ >= doorbell_interval ? cq.publish_consumed(1) : 1;
}

[[gnu::noinline]] uint16_t CompletionQueue::poll_many(CompletionQueue& cq, rdmadev_wc* completions,
                                                      uint16_t count) {
  const CqeRing ring = cq.ring_;
  const auto& qps = cq.adapter_.qps;
  uint32_t consumed = cq.consumed_;
  rdmadev_wc* next = completions;
  const rdmadev_wc* const end = completions + count;
  for (const hw::Cqe* cqe = nullptr; next != end && (cqe = ring.written(consumed)) != nullptr;
       ++consumed) {
    QueuePair* const qp = qps.find(cqe->qp_handle);
    if (qp != nullptr && take_plain(*cqe, *qp, *next)) [[likely]] {
      ++next;
      continue;
    }
    rdmadev_wc* after = next;
    const bool whole = cq.complete(*cqe, after, end);
    next = after;
    if (!whole) {
      break;
    }
  }
  cq.consumed_ = consumed;
  const auto done = static_cast<uint16_t>(next - completions);
  return consumed - cq.published_ >= doorbell_interval ? cq.publish_consumed(done) : done;
}

[[gnu::noinline]] bool CompletionQueue::complete(const hw::Cqe& cqe, rdmadev_wc*& next,
                                                 const rdmadev_wc* end) {
  QueuePair* const qp = adapter_.qps.find(cqe.qp_handle);
  if (qp == nullptr) {
    return true;
  }
  if (cqe.type() == CqeType::requester) {
    return complete_sends(cqe, *qp, next, end);
  }
  if (cqe.type() == CqeType::responder_rq) {
    return complete_receives(cqe, *qp, next, end);
  }
  if (cqe.type() == CqeType::responder_srq && qp->init.srq != nullptr) {
    static_cast<SharedReceiveQueue*>(qp->init.srq)->note_completion();
    describe_receive(cqe, *qp, cqe.srq_wr_id, *next++);
  }
  return true;
}

uint16_t CompletionQueue::poll_backlog(std::span<rdmadev_wc> completions) {
  return backlog_.poll(completions, [&](const hw::Cqe& cqe, rdmadev_wc*& next) {
    return complete(cqe, next, completions.data() + completions.size());
  });
}

uint16_t CompletionQueue::flush(std::span<rdmadev_wc> completions) {
  return flush_queues<QueuePair>(*this, completions);
}

bool CompletionQueue::has_software_completions() {
  return !backlog_.empty() || (device.has_failed() && ring_.written(consumed_) != nullptr) ||
         any_to_flush<QueuePair>(*this);
}

}  // namespace rdmadev::qedr
