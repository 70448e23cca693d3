// The registers at the start of BAR 0. Each is a big-endian 32-bit word.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::mlx5::hw {

inline constexpr uint32_t command_interface_revision = 5;

RDMADEV_NAMED_ENUM(NicInterface, uint8_t,
  (full, 0)
  (disabled, 1)
  (no_dram_nic, 2)
  (sw_reset, 7));

RDMADEV_NAMED_ENUM(HealthSyndrome, uint8_t,
  (fw_err, 0x1)
  (irisc_err, 0x7)
  (hw_unrecoverable_err, 0x8)
  (crc_err, 0x9)
  (fetch_pci_err, 0xa)
  (hw_ftl_err, 0xb)
  (async_eq_overrun_err, 0xc)
  (eq_err, 0xd)
  (eq_inv, 0xe)
  (ffser_err, 0xf)
  (high_temp, 0x10));

// A count of milliseconds, seconds, minutes or hours, for multipliers 0 to 3.
RDMADEV_LAYOUT(DefaultTimeout, 0x20,
  (Bits, to_multiplier, 0x0, 3)
  (Bits, to_value, 0xc, 20));

// With rfr ("recovery flow required"), the firmware cannot go on without a reset.
RDMADEV_LAYOUT(HealthBuffer, 0x200,
  (Bits, assert_existptr, 0x100, 32)
  (Bits, assert_callra, 0x120, 32)
  (Bits, fw_version, 0x180, 32)
  (Bits, hw_id, 0x1a0, 32)
  (Bits, rfr, 0x1c0, 1)
  (Bits, irisc_index, 0x1e0, 8)
  (Bits, synd, 0x1e8, 8)
  (Bits, ext_synd, 0x1f0, 16));

// The two fields that end in _to hold a DefaultTimeout each. If cmd_q_init_to is 0, the firmware
// states no time limits, here or in the DTOR register.
RDMADEV_LAYOUT(InitialSeg, 0x20060,
  (Bits, fw_rev_minor, 0x0, 16)
  (Bits, fw_rev_major, 0x10, 16)
  (Bits, cmd_interface_rev, 0x20, 16)
  (Bits, fw_rev_subminor, 0x30, 16)
  (Bits, cmdq_phy_addr_63_32, 0x80, 32)
  (Bits, cmdq_phy_addr_31_12, 0xa0, 20)
  (Bits, nic_interface, 0xb5, 3)
  (Bits, log_cmdq_size, 0xb8, 4)
  (Bits, log_cmdq_stride, 0xbc, 4)
  (Bits, command_doorbell_vector, 0xc0, 32)
  (Bits, initializing, 0xfe0, 1)
  (Bits, nic_interface_supported, 0xfe5, 3)
  (Bits, embedded_cpu, 0xfe8, 1)
  (Part<HealthBuffer>, health_buffer, 0x1000)
  (Bits, cmd_exec_to, 0x7fc0, 32)
  (Bits, cmd_q_init_to, 0x7fe0, 32)
  (Bits, internal_timer_h, 0x8000, 32)
  (Bits, internal_timer_l, 0x8020, 32)
  (Bits, health_syndrome, 0x8080, 8)
  (Bits, health_counter, 0x8088, 24)
  (Bits, real_time_h, 0x8200, 32)
  (Bits, real_time_l, 0x8220, 32));

// The offset in BAR 0 of the word that holds a field.
constexpr uint32_t register_offset(Field<InitialSeg> field) { return field.bit / 32 * 4; }

constexpr uint32_t register_offset(Field<HealthBuffer> field) {
  return InitialSeg::health_buffer.bit / 8 + field.bit / 32 * 4;
}

}  // namespace rdmadev::mlx5::hw
