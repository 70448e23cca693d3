// Completion queues: the context, its commands and its doorbells.
#pragma once

#include <cstdint>

#include "lib/base/layout.hpp"

namespace rdmadev::mlx5::hw {

RDMADEV_NAMED_ENUM(CqStatus, uint8_t, (ok, 0) (cq_overflow, 9) (cq_write_fail, 0xa));

// In a 128-byte entry the CQE is the second half.
RDMADEV_NAMED_ENUM(CqeSize, uint8_t, (bytes_64, 0) (bytes_128, 1) (bytes_128_padded, 2));

RDMADEV_NAMED_ENUM(CqArmState, uint8_t, (armed_solicited, 6) (armed, 9) (fired, 0xa));

RDMADEV_LAYOUT(Cqc, 0x200,
  (Bits, status, 0x0, 4)
  (Bits, cqe_sz, 0x8, 3)
  (Bits, cc, 0xb, 1)
  (Bits, oi, 0xe, 1)
  (Bits, cq_period_mode, 0xf, 2)
  (Bits, cqe_comp_en, 0x11, 1)
  (Bits, st, 0x14, 4)
  (Bits, page_offset, 0x54, 6)
  (Bits, log_cq_size, 0x63, 5)
  (Bits, uar_page, 0x68, 24)
  (Bits, cq_period, 0x84, 12)
  (Bits, cq_max_count, 0x90, 16)
  (Bits, c_eqn_or_apu_element, 0xa0, 32)
  (Bits, log_page_size, 0xc3, 5)
  (Bits, consumer_counter, 0x148, 24)
  (Bits, producer_counter, 0x168, 24)
  (Bits64, dbr_addr, 0x1c0));

RDMADEV_LAYOUT(CreateCqIn, 0x880,
  (Part<Cqc>, cq_context, 0x80)
  (Bits64, pas, 0x880));
RDMADEV_LAYOUT(CreateCqOut, 0x80,
  (Bits, cqn, 0x48, 24));

RDMADEV_LAYOUT(DestroyCqIn, 0x80,
  (Bits, cqn, 0x48, 24));

RDMADEV_LAYOUT(QueryCqIn, 0x80,
  (Bits, cqn, 0x48, 24));
RDMADEV_LAYOUT(QueryCqOut, 0x880,
  (Part<Cqc>, cq_context, 0x80)
  (Bits64, pas, 0x880));

RDMADEV_LAYOUT(ModifyCqIn, 0x880,
  (Bits, cqn, 0x48, 24)
  (Bits, modify_field_select_resize_field_select, 0x60, 32)
  (Part<Cqc>, cq_context, 0x80)
  (Bits64, pas, 0x880));

// MODIFY_CQ's op_mod, and the fields that each may select.
RDMADEV_NAMED_ENUM(ModifyCqMode, uint16_t, (modify, 0) (resize, 1));
RDMADEV_NAMED_ENUM(CqModifyField, uint32_t, (period, 1) (count, 2) (overrun, 4));
RDMADEV_NAMED_ENUM(CqResizeField, uint32_t, (log_size, 1) (page_offset, 2) (page_size, 4));

inline constexpr uint32_t cq_counter_mask = 0xffffff;

struct CqDoorbellRecord {
  Be32 consumer_counter;
  Be32 arm;  // cq_arm_word()
};
static_assert(sizeof(CqDoorbellRecord) == 8);

// One 64-bit store to the UAR, after the record holds the same arm word.
struct CqArmDoorbell {
  Be32 arm;
  Be32 cqn;
};
static_assert(sizeof(CqArmDoorbell) == 8);

inline constexpr uint32_t cq_arm_solicited_only = 1U << 24;
inline constexpr unsigned cq_arm_sequence_shift = 28;

// The sequence counts the completion events that the CQ has raised.
constexpr uint32_t cq_arm_word(uint32_t sequence, bool solicited_only, uint32_t consumer_counter) {
  return (sequence & 3) << cq_arm_sequence_shift | (solicited_only ? cq_arm_solicited_only : 0) |
         (consumer_counter & cq_counter_mask);
}

}  // namespace rdmadev::mlx5::hw
