// Host memory that the card keeps: its firmware area, and ICM, the address space of its tables.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::mlx4::hw {

inline constexpr unsigned icm_page_shift = 12;
inline constexpr uint64_t icm_page_size = uint64_t{1} << icm_page_shift;

// MAP_FA, MAP_ICM_AUX and MAP_ICM take a mailbox of these, and their count as the input modifier.
// A chunk has 4 KiB << log_size bytes, and its IOVA is aligned to that. Only MAP_ICM has `virt`.
// UNMAP_ICM takes an ICM address as its parameter, and a count of pages as its modifier.
RDMADEV_LAYOUT(MapEntry, 0x10 * 8,
  (Bits64, virt, 0x0 * 8)
  (Bits, iova_h, 0x8 * 8, 32)
  (Bits, iova_l, 0xc * 8, 20)
  (Bits, log_size, 0xf * 8 + 3, 5));

inline constexpr uint32_t max_map_entries = 256;

// Each QP, SRQ, CQ and EQ also has an entry in the cMPT table, which has a part for each kind.
RDMADEV_NAMED_ENUM(CmptType, uint8_t,
  (qp, 0)
  (srq, 1)
  (cq, 2)
  (eq, 3));

inline constexpr unsigned cmpt_shift = 24;
inline constexpr uint64_t num_cmpts = uint64_t{4} << cmpt_shift;

constexpr uint64_t cmpt_index(CmptType type, uint32_t number) {
  return uint64_t{static_cast<uint8_t>(type)} << cmpt_shift | number;
}

}  // namespace rdmadev::mlx4::hw
