// User access regions: the pages of BAR 0 that hold doorbells.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::mlx5::hw {

// UAR n starts n pages into BAR 0, given uar_4k or a log_uar_page_sz of 0.
inline constexpr uint32_t uar_page_size = 4096;

inline constexpr uint32_t uar_cq_doorbell = 0x20;
// Both take the EQ number in the top 8 bits and the consumer counter in the low 24.
inline constexpr uint32_t uar_eq_arm_doorbell = 0x40;
inline constexpr uint32_t uar_eq_update_doorbell = 0x48;
// The first of the send doorbell registers, each of 2^log_bf_reg_size bytes in two halves. A half
// takes a WQE's first 8 bytes as a doorbell, or the whole WQE in one burst (BlueFlame).
inline constexpr uint32_t uar_send_doorbell = 0x800;
// The first of the two registers that Linux calls fast-path, and keeps for its UMR QP.
inline constexpr uint32_t uar_fast_path_register = 2;

RDMADEV_LAYOUT(AllocUarOut, 0x80,
  (Bits, uar, 0x48, 24));

RDMADEV_LAYOUT(DeallocUarIn, 0x80,
  (Bits, uar, 0x48, 24));

}  // namespace rdmadev::mlx5::hw
