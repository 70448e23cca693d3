// Counter sets, which QPs and RQs name in their contexts.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::mlx5::hw {

RDMADEV_LAYOUT(AllocQCounterOut, 0x80,
  (Bits, counter_set_id, 0x58, 8));

RDMADEV_LAYOUT(DeallocQCounterIn, 0x80,
  (Bits, counter_set_id, 0x58, 8));

RDMADEV_LAYOUT(QueryQCounterIn, 0x100,
  (Bits, clear, 0xc0, 1)
  (Bits, counter_set_id, 0xf8, 8));

// out_of_sequence needs the capability out_of_seq_cnt, the next five retransmission_q_counters, and
// the rest enhanced_error_q_counters.
RDMADEV_LAYOUT(QueryQCounterOut, 0x800,
  (Bits, rx_write_requests, 0x80, 32)
  (Bits, rx_read_requests, 0xc0, 32)
  (Bits, rx_atomic_requests, 0x100, 32)
  (Bits, out_of_buffer, 0x180, 32)
  (Bits, out_of_sequence, 0x1c0, 32)
  (Bits, duplicate_request, 0x200, 32)
  (Bits, rnr_nak_retry_err, 0x240, 32)
  (Bits, packet_seq_err, 0x280, 32)
  (Bits, implied_nak_seq_err, 0x2c0, 32)
  (Bits, local_ack_timeout_err, 0x300, 32)
  (Bits, resp_local_length_error, 0x3c0, 32)
  (Bits, resp_cqe_error, 0x480, 32)
  (Bits, req_cqe_error, 0x4a0, 32)
  (Bits, req_remote_invalid_request, 0x500, 32)
  (Bits, req_remote_access_errors, 0x540, 32)
  (Bits, resp_remote_access_errors, 0x560, 32)
  (Bits, resp_cqe_flush_error, 0x5e0, 32)
  (Bits, req_cqe_flush_error, 0x600, 32));

RDMADEV_LAYOUT(QueryCongStatisticsOut, 0x880,
  (Bits64, rp_cnp_handled_high, 0x100)
  (Bits64, np_ecn_marked_roce_packets_high, 0x2a0)
  (Bits64, np_cnp_sent_high, 0x2e0));

}  // namespace rdmadev::mlx5::hw
