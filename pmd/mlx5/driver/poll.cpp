// The CQEs that are rare: failures, tag matching, and those whose queue has gone.
#include "pmd/mlx5/driver/poll.hpp"

namespace rdmadev::mlx5 {

using hw::CqeOpcode;

CqeOutcome CompletionQueue::complete_rare(const hw::Cqe& cqe, rdmadev_wc& completion) {
  completion = {.qp_num = cqe.qpn()};
  switch (cqe.opcode()) {
    case CqeOpcode::resp_wr_imm:
    case CqeOpcode::resp_send:
    case CqeOpcode::resp_send_imm:
    case CqeOpcode::resp_send_inv:
    case CqeOpcode::no_packet:
      return {cqe.app == hw::cqe_app_tag_matching
                  ? complete_tagged(cqe, completion)
                  : holds_payload(cqe) && complete_scattered(cqe, completion)};
    case CqeOpcode::req_err:
    case CqeOpcode::resp_err:
      return {complete_error(cqe, completion)};
    default:
      return {false};
  }
}

bool CompletionQueue::complete_scattered(const hw::Cqe& cqe, rdmadev_wc& completion) {
  const QueuePair* const qp = adapter_.qps.find(cqe.qpn());
  const auto* const shared =
      qp != nullptr ? static_cast<const SharedReceiveQueue*>(qp->init.srq) : nullptr;
  if (shared == nullptr && (qp == nullptr || qp->receive.in_flight() == 0)) {
    return false;
  }
  const rdmadev_wc_status status =
      shared != nullptr
          ? scatter_to_list(adapter_, shared->pd, cqe, shared->list.segments_at(cqe.wqe_counter))
          : scatter_to_list(adapter_, qp->pd, cqe, qp->receive.segments_at(cqe.wqe_counter));
  const bool completed = complete(without_payload(cqe), completion).has_completion;
  completion.status = status;
  return completed;
}

bool CompletionQueue::complete_tagged(const hw::Cqe& cqe, rdmadev_wc& completion) const {
  const ReceiveKind& kind =
      receive_kind(cqe.opcode() == CqeOpcode::no_packet ? CqeOpcode::resp_send : cqe.opcode());
  CompletionWriter<rdmadev_wc>::put_receive(
      completion, {kind.head | Vector32{0, 0, cqe.qpn()}, length_and_word(cqe) & kind.kept});
  SharedReceiveQueue* const shared = adapter_.srqs.find(cqe.srqn_uidx);
  return shared != nullptr && shared->tags != nullptr && shared->tags->complete(cqe, completion);
}

bool CompletionQueue::complete_error(const hw::Cqe& cqe, rdmadev_wc& completion) {
  const auto error = std::bit_cast<hw::ErrorCqe>(cqe);
  completion.status = status_of(error.syndrome);
  completion.vendor_err = error.vendor_err_synd;
  const bool sending = cqe.opcode() == CqeOpcode::req_err;
  QueuePair* const qp = adapter_.qps.find(cqe.qpn());
  if (qp != nullptr) {
    note_failure(*qp, completion.status, sending);
  }
  if (sending) {
    if (qp == nullptr || qp->send.capacity == 0) {
      return false;
    }
    const SendSlot& slot = qp->send.retire(cqe.wqe_counter, true);
    completion.wr_id = slot.wr_id;
    completion.opcode = slot.summary.wc_opcode;
    return true;
  }
  return take_failed_receive(xrc_queue_of(cqe), qp, cqe.wqe_counter, completion);
}

}  // namespace rdmadev::mlx5
