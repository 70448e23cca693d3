#include "lib/rdmadev/rings/request_rules.hpp"

#include "lib/rdmadev/device.hpp"

namespace rdmadev {

bool may_post_atomic(const rdmadev_qp& qp, const rdmadev_send_wr& request) {
  const bool masked = request.opcode == RDMADEV_WR_MASKED_ATOMIC_CMP_AND_SWP ||
                      request.opcode == RDMADEV_WR_MASKED_ATOMIC_FETCH_AND_ADD;
  const uint64_t needed = masked ? RDMADEV_CAP_MASKED_ATOMIC : RDMADEV_CAP_ATOMIC;
  if ((qp.device.info().capabilities & needed) == 0) {
    return refused(EOPNOTSUPP, masked ? "post: the device has no masked atomics"
                                      : "post: the device has no atomics");
  }
  if (masked && (qp.init.flags & RDMADEV_QP_CREATE_MASKED_ATOMICS) == 0) {
    return refused(EINVAL, "post: the QP was created without RDMADEV_QP_CREATE_MASKED_ATOMICS");
  }
  const auto fits = [&](uint32_t length) {
    return card_checks(qp) ? length <= max_element_bytes : length == sizeof(uint64_t);
  };
  if (request.num_sge != 1 || !fits(request.sg_list->length)) {
    return refused(EINVAL, "post: an atomic needs one element of 8 bytes");
  }
  return !is_inline(request) || refused(EINVAL, "post: an atomic cannot be inline");
}

bool may_post_absent(const rdmadev_qp& qp, const rdmadev_send_wr& request) {
  const bool is_transfer = request.opcode <= RDMADEV_WR_ATOMIC_FETCH_AND_ADD ||
                           request.opcode == RDMADEV_WR_SEND_WITH_INV;
  return (card_checks(qp) && is_transfer) ||
         refused(EINVAL, "post: this type of QP has no such opcode");
}

}  // namespace rdmadev
