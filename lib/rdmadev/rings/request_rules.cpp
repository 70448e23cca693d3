#include "lib/rdmadev/rings/request_rules.hpp"

#include "lib/rdmadev/device.hpp"
#include "lib/rdmadev/memory_rules.hpp"

namespace rdmadev {
namespace {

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

// Only what the driver needs to write the request.
bool may_hand_over(const rdmadev_bind& bind) {
  return (bind.mw != nullptr && (bind.mr != nullptr || bind.length == 0)) ||
         refused(EINVAL, "bind: it needs a window, and a region unless it is empty");
}

}  // namespace

bool may_post_absent(const rdmadev_qp& qp, const rdmadev_send_wr& request) {
  const bool is_transfer = request.opcode <= RDMADEV_WR_ATOMIC_FETCH_AND_ADD ||
                           request.opcode == RDMADEV_WR_SEND_WITH_INV;
  return (card_checks(qp) && is_transfer) ||
         refused(EINVAL, "post: this type of QP has no such opcode");
}

bool may_post_special(const rdmadev_qp& qp, const rdmadev_send_wr& request, RequestForm form) {
  if (form == RequestForm::atomic) {
    return may_post_atomic(qp, request);
  }
  if ((qp.init.flags & RDMADEV_QP_CREATE_MEMORY_OPS) == 0) {
    return refused(EINVAL, "post: the QP was created without RDMADEV_QP_CREATE_MEMORY_OPS");
  }
  if (request.opcode == RDMADEV_WR_BIND_MW && card_checks(qp)) {
    return may_hand_over(request.wr.bind);
  }
  // The device judges a key to invalidate, so a bad one gives an error completion.
  return request.opcode == RDMADEV_WR_REG_MR    ? may_register(qp, request)
         : request.opcode == RDMADEV_WR_BIND_MW ? may_bind(qp, request)
                                                : true;
}

}  // namespace rdmadev
