// User access regions: the pages of BAR 2 that hold doorbells.
#pragma once

#include <cstdint>

namespace rdmadev::mlx4::hw {

inline constexpr unsigned uar_page_shift = 12;
inline constexpr uint32_t uar_page_size = 1U << uar_page_shift;

// 32 bits: the QP's number, shifted.
inline constexpr uint32_t uar_send_doorbell = 0x14;
inline constexpr unsigned send_doorbell_qpn_shift = 8;
// A CqArmDoorbell.
inline constexpr uint32_t uar_cq_doorbell = 0x20;

// After the last UAR, each has a page of BlueFlame registers, in the same order. A register has two
// halves, each of which takes a whole WQE in one burst. In that copy, the first word also holds the
// WQE's 16-bit index, and the second the QP's number, both shifted by this much.
inline constexpr unsigned blueflame_field_shift = 8;

}  // namespace rdmadev::mlx4::hw
