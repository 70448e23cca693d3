// Status blocks, through which the firmware tells how far each ring has come, and interrupts.
#pragma once

#include <array>
#include <cstdint>

#include "pmd/qedr/hw/layout.hpp"

namespace rdmadev::qedr::hw {

inline constexpr uint32_t status_block_count = 368;
inline constexpr uint32_t indexes_per_status_block = 12;

struct StatusBlock {
  std::array<uint16_t, indexes_per_status_block> pi_array;
  uint32_t sb_num;
  uint32_t prod_index;  // counts the updates, in 24 bits
};
static_assert(sizeof(StatusBlock) == 32);

// An attention is asserted while its bit is set in atten_bits and clear in atten_ack.
struct AttentionBlock {
  uint32_t atten_bits;
  uint32_t atten_ack;
  uint16_t reserved0;
  uint16_t sb_index;
  uint32_t reserved1;
};
static_assert(sizeof(AttentionBlock) == 16);

inline constexpr uint32_t attention_from_mfw = 1U << 8;

// The function's first line is its default status block, which has vector 0.
RDMADEV_LITTLE_LAYOUT(IguMappingLine, at(0x4),
  (Bits, valid, at(0x0), 1)
  (Bits, vector_number, at(0x0, 1), 8)
  (Bits, function_number, at(0x1, 1), 8)
  (Bits, pf_valid, at(0x2, 1), 1));

RDMADEV_LITTLE_LAYOUT(CauSbEntry, at(0x8),
  (Bits, sb_prod, at(0x0), 24)
  (Bits, state0, at(0x3), 4)
  (Bits, state1, at(0x3, 4), 4)
  (Bits, sb_timeset0, at(0x4), 7)
  (Bits, sb_timeset1, at(0x4, 7), 7)
  (Bits, timer_res0, at(0x5, 6), 2)
  (Bits, timer_res1, at(0x6), 2)
  (Bits, vf_number, at(0x6, 2), 8)
  (Bits, vf_valid, at(0x7, 2), 1)
  (Bits, pf_number, at(0x7, 3), 4));

// Bits of igu_pf_configuration.
namespace igu_pf_conf {
inline constexpr uint32_t func_en = 1;
inline constexpr uint32_t msi_msix_en = 2;
inline constexpr uint32_t attn_bit_en = 8;
}  // namespace igu_pf_conf

// Command addresses. A status block's is int_ack_base plus its number.
namespace igu_cmd {
inline constexpr uint32_t int_ack_base = 0x400;
inline constexpr uint32_t attn_bit_set_upper = 0x5f1;
inline constexpr uint32_t attn_bit_clr_upper = 0x5f2;
}  // namespace igu_cmd

RDMADEV_NAMED_ENUM(IguInterrupt, uint8_t, (enable, 0) (disable, 1) (nop, 2));

RDMADEV_LITTLE_LAYOUT(IguAck, at(0x8),
  (Bits, sb_index, at(0x0), 24)
  (Bits, update_flag, at(0x3), 1)
  (Bits, enable_int, at(0x3, 1), 2)
  (Bits, segment_access, at(0x3, 3), 1)
  (Bits, timer_mask, at(0x3, 4), 1)
  (Bits, command_type, at(0x3, 7), 1));

// The same address takes this, with command_type 1. igu_cleanup_status_0 then shows cleanup_set.
RDMADEV_LITTLE_LAYOUT(IguCleanup, at(0x8),
  (Bits, cleanup_set, at(0x3, 3), 1)
  (Bits, cleanup_type, at(0x3, 4), 3)
  (Bits, command_type, at(0x3, 7), 1));

// For igu_command_reg_ctrl: sends igu_command_reg_32lsb_data to a command address.
RDMADEV_LITTLE_LAYOUT(IguCommandControl, at(0x4),
  (Bits, opaque_fid, at(0x0), 16)
  (Bits, pxp_bar_addr, at(0x2), 12)
  (Bits, command_type, at(0x3, 7), 1));

}  // namespace rdmadev::qedr::hw
