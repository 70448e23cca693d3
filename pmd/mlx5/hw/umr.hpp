// The WQE that changes a memory key: control, UMR control, an Mkc, then the translations.
#pragma once

#include <array>
#include <cstdint>

#include "lib/base/endian.hpp"

namespace rdmadev::mlx5::hw {

// Bits of UmrControlSegment::flags.
namespace umr_flag {
// Fails unless the key belongs to the posting QP.
inline constexpr uint8_t check_qpn = 1U << 3;
inline constexpr uint8_t translation_offset = 1U << 4;
// Fails unless the key is free. Linux calls this bit CHECK_NOT_FREE, after what it catches.
inline constexpr uint8_t check_free = 1U << 5;
// Fails if the key is free. Linux calls this bit CHECK_FREE.
inline constexpr uint8_t check_not_free = 1U << 6;
// The translations are in the WQE. Otherwise one data segment points at them.
inline constexpr uint8_t inline_list = 1U << 7;
}  // namespace umr_flag

// Bits of UmrControlSegment::mkey_mask: the fields to take from the WQE's Mkc.
namespace mkey_mask {
inline constexpr uint64_t len = 1ULL << 0;
inline constexpr uint64_t page_size = 1ULL << 1;
inline constexpr uint64_t start_addr = 1ULL << 6;
inline constexpr uint64_t pd = 1ULL << 7;
inline constexpr uint64_t en_rinval = 1ULL << 8;
inline constexpr uint64_t bsf_en = 1ULL << 12;
inline constexpr uint64_t key = 1ULL << 13;
inline constexpr uint64_t qpn = 1ULL << 14;
inline constexpr uint64_t lr = 1ULL << 17;
inline constexpr uint64_t lw = 1ULL << 18;
inline constexpr uint64_t rr = 1ULL << 19;
inline constexpr uint64_t rw = 1ULL << 20;
inline constexpr uint64_t a = 1ULL << 21;
inline constexpr uint64_t small_fence = 1ULL << 23;
inline constexpr uint64_t relaxed_ordering_write = 1ULL << 25;
inline constexpr uint64_t free = 1ULL << 29;
inline constexpr uint64_t relaxed_ordering_read = 1ULL << 47;
}  // namespace mkey_mask

// A list is padded to 64 bytes, and one outside the WQE starts on a multiple of 2048.
inline constexpr uint32_t umr_list_padding = 64;
inline constexpr uint32_t umr_list_alignment = 2048;

struct UmrControlSegment {
  uint8_t flags;
  std::array<uint8_t, 3> reserved0;
  Be16 xlt_octowords;
  Be16 xlt_offset;  // in octwords
  Be64 mkey_mask;
  Be32 xlt_offset_47_16;
  std::array<uint8_t, 28> reserved1;
};
static_assert(sizeof(UmrControlSegment) == 48);

// A range of another key.
struct Klm {
  Be32 byte_count;
  Be32 mkey;
  Be64 address;
};
static_assert(sizeof(Klm) == 16);

inline constexpr uint64_t klm_max_bytes = 1ULL << 31;

}  // namespace rdmadev::mlx5::hw
