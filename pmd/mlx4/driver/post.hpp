// Turning requests into WQEs.
#pragma once

#include "pmd/mlx4/driver/queue_pair.hpp"

namespace rdmadev::mlx4 {

// The control segment, the longest headers in two inline segments, and the ICRC's segment.
inline constexpr uint32_t mad_wqe_overhead = 2 * hw::wqe_block_size;

SendBurst::Function choose_post_send(uint32_t qp_type, bool mapped_doorbell);
uint16_t post_receive(rdmadev_qp* handle, const rdmadev_recv_wr* requests, uint16_t count);

// Adds the headers of a datagram from QP0 or QP1, and what the control segment says of them.
void add_headers(QueuePair& qp, const rdmadev_send_wr& request, WqeDraft& draft);

}  // namespace rdmadev::mlx4
