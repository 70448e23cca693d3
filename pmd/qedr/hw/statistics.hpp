// The counters that the firmware keeps in its processors' memory.
#pragma once

#include "pmd/qedr/hw/setup.hpp"

namespace rdmadev::qedr::hw {

// clang-format off
RDMADEV_LITTLE_LAYOUT(RdmaSentStats, at(0x10),
  (Bits64, sent_bytes, at(0x0))
  (Bits64, sent_pkts, at(0x8)));

RDMADEV_LITTLE_LAYOUT(RdmaRcvStats, at(0x10),
  (Bits64, rcv_bytes, at(0x0))
  (Bits64, rcv_pkts, at(0x8)));

RDMADEV_LITTLE_LAYOUT(RoceEventsStats, at(0x28),
  (Bits, silent_drops, at(0x0), 32)
  (Bits, rnr_naks_sent, at(0x4), 32)
  (Bits, retransmit_count, at(0x8), 32)
  (Bits, icrc_error_count, at(0xc), 32)
  (Bits, implied_nak_seq_err, at(0x10), 32)
  (Bits, duplicate_request, at(0x14), 32)
  (Bits, local_ack_timeout_err, at(0x18), 32)
  (Bits, out_of_sequence, at(0x1c), 32)
  (Bits, packet_seq_err, at(0x20), 32)
  (Bits, rnr_nak_retry_err, at(0x24), 32));

RDMADEV_LITTLE_LAYOUT(RoceErrorStats, at(0x8),
  (Bits, resp_remote_access_errors, at(0x0), 32));

RDMADEV_LITTLE_LAYOUT(RoceCqeStats, at(0x18),
  (Bits, req_cqe_error, at(0x0), 32)
  (Bits, req_remote_access_errors, at(0x4), 32)
  (Bits, req_remote_invalid_request, at(0x8), 32)
  (Bits, resp_cqe_error, at(0xc), 32)
  (Bits, resp_local_length_error, at(0x10), 32));
// clang-format on

// Where firmware 8.59.1.0 keeps them: the first two by a QP's stats_counter_id.
constexpr uint32_t rdma_sent_stats(uint32_t id) {
  return storm_memory(Storm::p) + 0x46d0 + 0x80 * id;
}
constexpr uint32_t rdma_rcv_stats(uint32_t id) {
  return storm_memory(Storm::t) + 0x3618 + 0x10 * id;
}
constexpr uint32_t roce_events_stats(uint32_t pf) {
  return storm_memory(Storm::t) + 0xd748 + 0x28 * pf;
}
constexpr uint32_t roce_error_stats(uint32_t pf) {
  return storm_memory(Storm::y) + 0x9fe8 + 0x8 * pf;
}
constexpr uint32_t roce_cqe_stats(uint32_t pf) {
  return storm_memory(Storm::u) + 0x12f18 + 0x18 * pf;
}

}  // namespace rdmadev::qedr::hw
