// Memory keys: the context and its commands.
#pragma once

#include <cstdint>

#include "lib/base/layout.hpp"

namespace rdmadev::mlx5::hw {

// A key is an index, which firmware chooses, and a low byte, which software chooses.
constexpr uint32_t make_mkey(uint32_t index, uint8_t variant) { return index << 8 | variant; }
constexpr uint32_t mkey_index(uint32_t key) { return key >> 8; }

// Ends a receive WQE's scatter list early.
inline constexpr uint32_t invalid_lkey = 0x100;

// In Mkc::qpn: any QP may use the key.
inline constexpr uint32_t mkey_any_qp = 0xffffff;

RDMADEV_NAMED_ENUM(MkeyAccessMode, uint8_t, (pa, 0) (mtt, 1) (klms, 2) (ksm, 3));

// An MTT entry is a page's address; these low bits count only under on-demand paging.
inline constexpr uint64_t mtt_read = 1;
inline constexpr uint64_t mtt_write = 2;

// Translation lists are sized in octwords: two MTT entries, or one KLM.
inline constexpr uint32_t octword_size = 16;

// log_page_size is absolute here, unlike a queue's. A UMR WQE carries this same layout.
RDMADEV_LAYOUT(Mkc, 0x200,
  (Bits, free, 0x1, 1)
  (Bits, access_mode_4_2, 0x3, 3)
  (Bits, relaxed_ordering_write, 0xd, 1)
  (Bits, small_fence_on_rdma_read_response, 0xf, 1)
  (Bits, umr_en, 0x10, 1)
  (Bits, a, 0x11, 1)
  (Bits, rw, 0x12, 1)
  (Bits, rr, 0x13, 1)
  (Bits, lw, 0x14, 1)
  (Bits, lr, 0x15, 1)
  (Bits, access_mode_1_0, 0x16, 2)
  (Bits, qpn, 0x20, 24)
  (Bits, mkey_7_0, 0x38, 8)
  (Bits, length64, 0x60, 1)
  (Bits, bsf_en, 0x61, 1)
  (Bits, en_rinval, 0x67, 1)
  (Bits, pd, 0x68, 24)
  (Bits64, start_addr, 0x80)
  (Bits64, len, 0xc0)
  (Bits, bsf_octword_size, 0x100, 32)
  (Bits, translations_octword_size, 0x1a0, 32)
  (Bits, relaxed_ordering_read, 0x1d9, 1)
  (Bits, log_page_size, 0x1db, 5));

RDMADEV_LAYOUT(CreateMkeyIn, 0x880,
  (Bits, pg_access, 0x60, 1)
  (Part<Mkc>, memory_key_mkey_entry, 0x80)
  (Bits, translations_octword_actual_size, 0x300, 32)
  (Bits64, klm_pas_mtt, 0x880));
RDMADEV_LAYOUT(CreateMkeyOut, 0x80,
  (Bits, mkey_index, 0x48, 24));

RDMADEV_LAYOUT(DestroyMkeyIn, 0x80,
  (Bits, mkey_index, 0x48, 24));

RDMADEV_LAYOUT(QueryMkeyIn, 0x80,
  (Bits, mkey_index, 0x48, 24));
RDMADEV_LAYOUT(QueryMkeyOut, 0x980,
  (Part<Mkc>, memory_key_mkey_entry, 0x80));

RDMADEV_LAYOUT(QuerySpecialContextsOut, 0x100,
  (Bits, dump_fill_mkey, 0x40, 32)
  (Bits, resd_lkey, 0x60, 32)
  (Bits, null_mkey, 0x80, 32));

}  // namespace rdmadev::mlx5::hw
