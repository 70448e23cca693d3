// The slow-path queue, whose commands are called ramrods, and the event ring that answers them.
#pragma once

#include <cstdint>

#include "pmd/qedr/hw/layout.hpp"

namespace rdmadev::qedr::hw {

RDMADEV_NAMED_ENUM(Protocol, uint8_t, (roce, 2) (core, 3) (eth, 4) (common, 8));

// The queue is one page. `cid` has the opaque function above the context's 16 bits.
RDMADEV_LITTLE_LAYOUT(SlowPathElement, at(0x10),
  (Bits, cid, at(0x0), 32)
  (Bits, cmd_id, at(0x4), 8)
  (Bits, protocol_id, at(0x5), 8)
  (Bits, echo, at(0x6), 16)
  (Bits64, data_ptr, at(0x8)));

// The queue belongs to the first core context, which the ILT maps.
RDMADEV_LITTLE_LAYOUT(CoreContext, at(0x380),
  (Bits64, spq_base_addr, at(0x80))
  (Bits, dq_cf_active, at(0x173, 7), 1)
  (Bits, consolid_prod_cf_en, at(0x17b, 6), 1)
  (Bits, dq_cf_en, at(0x17c), 1)
  (Bits, physical_q0, at(0x182), 16));

// `data` is the handle of the object that an asynchronous event is about, or a context or SRQ id.
RDMADEV_LITTLE_LAYOUT(EventRingEntry, at(0x10),
  (Bits, protocol_id, at(0x0), 8)
  (Bits, opcode, at(0x1), 8)
  (Bits, echo, at(0x4), 16)
  (Bits, fw_return_code, at(0x6), 8)
  (Bits, async, at(0x7), 1)
  (Bits64, data, at(0x8)));

RDMADEV_NAMED_ENUM(CommonRamrod, uint8_t,
  (pf_start, 1) (pf_stop, 2) (pf_update, 5) (rl_update, 6) (empty, 7));
RDMADEV_NAMED_ENUM(CommonEvent, uint8_t,
  (pf_start, 0) (pf_stop, 1) (pf_update, 6) (fw_error, 7) (rl_update, 8) (empty, 9));
RDMADEV_NAMED_ENUM(Personality, uint8_t, (rdma_and_eth, 3) (eth, 6));

inline constexpr uint8_t eth_hsi_ver_major = 3;
inline constexpr uint8_t eth_hsi_ver_minor = 11;

RDMADEV_LITTLE_LAYOUT(PfStart, at(0x50),
  (Bits64, event_ring_pbl_addr, at(0x0))
  (Bits64, consolid_q_pbl_base_addr, at(0x8))
  (Bytes, tunnel_config, at(0x10), 160)
  (Bits, event_ring_sb_id, at(0x24), 16)
  (Bits, base_vf_id, at(0x26), 8)
  (Bits, num_vfs, at(0x27), 8)
  (Bits, event_ring_num_pages, at(0x28), 8)
  (Bits, event_ring_sb_index, at(0x29), 8)
  (Bits, path_id, at(0x2a), 8)
  (Bits, warning_as_error, at(0x2b), 8)
  (Bits, dont_log_ramrods, at(0x2c), 8)
  (Bits, personality, at(0x2d), 8)
  (Bits, log_type_mask, at(0x2e), 16)
  (Bits, mf_mode, at(0x30), 8)
  (Bits, allow_npar_tx_switching, at(0x32), 8)
  (Bytes, minor_ver_arr, at(0x34), 16)
  (Bytes, major_ver_arr, at(0x36), 16)
  (Bits, pri_map_valid, at(0x39), 8)
  (Bytes, inner_to_outer_pri_map, at(0x40), 64)
  (Bits, consolid_q_num_pages, at(0x49), 8));

}  // namespace rdmadev::qedr::hw
