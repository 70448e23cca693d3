// The CQEs that are rare: failures, and those whose queue has gone.
#include "pmd/mlx4/driver/poll.hpp"

namespace rdmadev::mlx4 {

CqeOutcome CompletionQueue::complete_rare(const hw::Cqe& cqe, rdmadev_wc& completion) {
  if (hw::CqeOpcode{cqe.opcode()} != hw::CqeOpcode::error) {
    return {false};
  }
  const auto error = std::bit_cast<hw::ErrorCqe>(cqe);
  completion = {.qp_num = cqe.qpn(), .opcode = RDMADEV_WC_RECV};
  completion.status = status_of(error.syndrome);
  completion.vendor_err = error.vendor_err_syndrome;
  QueuePair* const qp = adapter_.qps.find(cqe.qpn());
  if (qp != nullptr) {
    note_failure(*qp, completion.status, cqe.is_send());
  }
  if (!cqe.is_send()) {
    return {take_failed_receive(is_xrc_receive(cqe) ? adapter_.srqs.find(cqe.rqpn()) : nullptr, qp,
                                cqe.wqe_index, completion)};
  }
  if (qp == nullptr || qp->send.in_flight() == 0) {
    return {false};
  }
  const SendSlot& slot = qp->send.retire(cqe.wqe_index, true);
  completion.wr_id = slot.wr_id;
  completion.opcode = slot.wc_opcode;
  return {true};
}

}  // namespace rdmadev::mlx4
