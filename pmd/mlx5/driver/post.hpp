// The burst functions that post to a QP.
#pragma once

#include "pmd/mlx5/driver/queue_pair.hpp"

namespace rdmadev::mlx5 {

// Control and UMR control, the key's context, and a short list.
inline constexpr uint32_t umr_wqe_blocks = 3;

void choose_post_functions(QueuePair& qp);

// Writes the WQE that registers, binds or invalidates. Calls refuse() when it returns false.
bool write_umr(QueuePair& qp, const rdmadev_send_wr& request, uint8_t flags);

// Signalled, and for an ordinary region: sets its remote rights, and as many entries of its page
// list as one WQE holds, from index `first` on. Returns the index after those.
size_t write_region_update(QueuePair& qp, uint32_t key, uint32_t access,
                           std::span<const Iova> pages, size_t first);

}  // namespace rdmadev::mlx5
