// For a QP that a driver makes for itself.
#pragma once

#include "lib/rdmadev/device.hpp"

namespace rdmadev {

// Goes through the states that are left, with the device's lock held. The mask tells which
// attributes the step to RTR sets.
inline Result<> move_to_rts(rdmadev_qp& qp, rdmadev_qp_attr attr = {}, uint32_t rtr_mask = 0) {
  static_assert(RDMADEV_QPS_RTS == RDMADEV_QPS_RESET + 3);
  for (attr.qp_state = qp.state + 1; attr.qp_state <= RDMADEV_QPS_RTS; ++attr.qp_state) {
    const uint32_t mask = attr.qp_state == RDMADEV_QPS_RTR ? rtr_mask : 0;
    RDMADEV_TRY(qp.device.run(*RDMADEV_TRY(qp.start_modify(attr, mask))));
    qp.enter_state(attr.qp_state);
  }
  return {};
}

}  // namespace rdmadev
