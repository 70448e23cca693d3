// The burst functions that post to a QP.
#pragma once

#include "pmd/mlx5/driver/queue_pair.hpp"

namespace rdmadev::mlx5 {

// Control and UMR control, the key's context, and a short list.
inline constexpr uint32_t umr_wqe_blocks = 3;

void choose_post_functions(QueuePair& qp);

constexpr uint8_t control_flags(uint32_t send_flags) {
  return ((send_flags & RDMADEV_SEND_FENCE) != 0 ? hw::control::small_and_fence : 0) |
         ((send_flags & RDMADEV_SEND_SIGNALED) != 0 ? hw::control::cq_update : 0) |
         ((send_flags & RDMADEV_SEND_SOLICITED) != 0 ? hw::control::solicited : 0);
}

// The caller's fence includes the small one, and takes its place.
constexpr uint8_t kept_queue_flags(uint32_t send_flags) {
  return (send_flags & RDMADEV_SEND_FENCE) != 0 ? UINT8_MAX ^ hw::control::fence_mask : UINT8_MAX;
}

// These check a request that changes a key, and write its WQE. They call refuse() when they return
// false.
bool write_registration(QueuePair& qp, const rdmadev_send_wr& request);
bool write_bind(QueuePair& qp, const rdmadev_send_wr& request);
bool write_invalidation(QueuePair& qp, const rdmadev_send_wr& request);

}  // namespace rdmadev::mlx5
