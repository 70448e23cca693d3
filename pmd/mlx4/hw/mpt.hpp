// Memory protection (MPT) and translation (MTT) entries.
#pragma once

#include <bit>
#include <cstdint>

#include "lib/base/layout.hpp"

namespace rdmadev::mlx4::hw {

// Verbs and WQEs name a key as its index and then a tag byte. An MPT entry stores the tag first.
constexpr uint32_t make_key(uint32_t index, uint8_t tag) { return index << 8 | tag; }
constexpr uint32_t key_index(uint32_t key) { return key >> 8; }
constexpr uint32_t to_stored_key(uint32_t key) { return std::rotr(key, 8); }
constexpr uint32_t from_stored_key(uint32_t stored) { return std::rotl(stored, 8); }

// Ends a receive WQE's scatter list early.
inline constexpr uint32_t invalid_lkey = 0x100;

// SW2HW_MPT takes `software` for a region that is valid at once, `free` for a key that a WQE will
// make valid, and `hardware` for a type 1 window.
RDMADEV_NAMED_ENUM(MptStatus, uint8_t, (hardware, 0) (free, 3) (software, 0xf));

// SW2HW_MPT's mailbox, and an entry of the dMPT table. An entry without `region` is a window.
// mtt_addr is a byte offset into the MTT table, mtt_sz the entries that a fast registration may
// fill, and entity_size the log of the page size.
RDMADEV_LAYOUT(Mpt, 0x200,
  (Bits, status, 0x0, 4)
  (Bits, mio, 0xe, 1)
  (Bits, bind_enable, 0x10, 1)
  (Bits, atomic, 0x11, 1)
  (Bits, remote_write, 0x12, 1)
  (Bits, remote_read, 0x13, 1)
  (Bits, local_write, 0x14, 1)
  (Bits, local_read, 0x15, 1)
  (Bits, physical, 0x16, 1)
  (Bits, region, 0x17, 1)
  (Bits, qpn, 0x20, 24)
  (Bits, bound_qp, 0x38, 1)
  (Bits, key, 0x40, 32)
  (Bits, rae, 0x63, 1)
  (Bits, fast_reg, 0x64, 1)
  (Bits, en_inv, 0x66, 2)
  (Bits, pd, 0x68, 24)
  (Bits64, start, 0x80)
  (Bits64, length, 0xc0)
  (Bits, lkey, 0x100, 32)
  (Bits, win_cnt, 0x120, 32)
  (Bits, mtt_rep, 0x158, 8)
  (Bits64, mtt_addr, 0x160)
  (Bits, mtt_sz, 0x1a0, 32)
  (Bits, entity_size, 0x1c0, 32)
  (Bits, first_byte_offset, 0x1e0, 32));

// In Mpt::en_inv: by a local request and by a peer's SEND.
inline constexpr uint32_t mpt_invalidate_any = 3;

// An MTT entry, like an entry of a fast registration's list, is a page's address and this bit.
using MttEntry = Be64;
inline constexpr uint64_t mtt_present = 1;

// The silicon reads past a list's end, which must not take it into the next page.
inline constexpr uint32_t fast_reg_max_pages = 511;
inline constexpr uint32_t fast_reg_list_alignment = 64;

// A context's log_page_size counts from 4 KiB.
inline constexpr unsigned queue_page_shift_base = 12;

}  // namespace rdmadev::mlx4::hw
