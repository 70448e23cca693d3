// The doorbell BAR: first a word for each core and Ethernet context, then a region (DPI) for each
// user of RDMA.
#pragma once

#include <cstdint>

#include "pmd/qedr/hw/layout.hpp"

namespace rdmadev::qedr::hw {

RDMADEV_NAMED_ENUM(DbAggCmd, uint8_t, (nop, 0) (set, 1) (add, 2) (max, 3));

// For the slow-path queue, and for the light-L2 and Ethernet transmit rings.
struct ContextDoorbell {
  uint8_t params;
  uint8_t agg_flags;
  uint16_t producer;
};
static_assert(sizeof(ContextDoorbell) == 4);

// A ContextDoorbell's params, for the producer of the transmitting processor.
constexpr uint8_t producer_params(DbAggCmd command) {
  return static_cast<uint8_t>(static_cast<unsigned>(command) << 2 | 2U << 6);
}
inline constexpr uint8_t doorbell_wakes_queue = 0x10;  // in agg_flags

// Offsets in a DPI. Each KiB of it has them all.
namespace dpi {
inline constexpr uint32_t stride = 0x400;
inline constexpr uint32_t dpm_end = 0x140;  // below this, a doorbell comes with its payload
inline constexpr uint32_t sq_producer = 0x210;
inline constexpr uint32_t cq_consumer = 0x260;
inline constexpr uint32_t rq_producer = 0x2c8;
}  // namespace dpi

// `value` counts WQEs. The RQ has the QP's even context, and the SQ the next.
struct QueueDoorbell {
  uint16_t icid;
  uint16_t value;
};
static_assert(sizeof(QueueDoorbell) == 4);

// `value` counts the CQEs consumed.
struct CqDoorbell {
  uint16_t icid;
  uint8_t agg_flags;
  uint8_t params;  // a DbAggCmd
  uint32_t value;
};
static_assert(sizeof(CqDoorbell) == 8);

inline constexpr uint8_t cq_arm_solicited = 0x08;
inline constexpr uint8_t cq_arm = 0x10;

// The first 8 bytes of a doorbell with a payload. `size` counts such units.
RDMADEV_LITTLE_LAYOUT(DpmHeader, at(0x8),
  (Bits, icid, at(0x0), 16)
  (Bits, prod_val, at(0x2), 16)
  (Bits, size, at(0x4), 6)
  (Bits, dpm_type, at(0x4, 6), 2)
  (Bits, opcode, at(0x5), 8)
  (Bits, wqe_size, at(0x6), 11));

}  // namespace rdmadev::qedr::hw
