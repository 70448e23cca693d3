// The burst functions that post to a QP.
#pragma once

#include "pmd/mlx5/driver/queue_pair.hpp"

namespace rdmadev::mlx5 {

// Control and UMR control, the key's context, and a short list.
inline constexpr uint32_t umr_wqe_blocks = 3;

void choose_post_functions(QueuePair& qp);

// Writes the WQE that registers, binds or invalidates. Calls refuse() when it returns false.
bool write_umr(QueuePair& qp, const rdmadev_send_wr& request, uint8_t flags);

}  // namespace rdmadev::mlx5
