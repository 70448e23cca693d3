// Turning requests into WQEs. sender.hpp has the transfers.
#pragma once

#include "pmd/mlx4/driver/queue_pair.hpp"

namespace rdmadev::mlx4 {

// The control segment, the longest headers in two inline segments, and the ICRC's segment.
inline constexpr uint32_t mad_wqe_overhead = 2 * hw::wqe_block_size;

void choose_post_functions(QueuePair& qp);

// For QP0, QP1 and a raw Ethernet QP.
uint16_t post_special(rdmadev_qp* qp, const rdmadev_send_wr* requests, uint16_t count);

// Stores the segment of a request that changes a key in the open WQE.
void write_key_change(QueuePair& qp, const rdmadev_send_wr& request);

}  // namespace rdmadev::mlx4
