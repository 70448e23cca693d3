// The command queue, its mailboxes, and what every command begins with.
#pragma once

#include "lib/base/layout.hpp"
#include "pmd/mlx5/hw/opcode.hpp"

namespace rdmadev::mlx5::hw {

inline constexpr uint32_t command_type_pcie = 7;
inline constexpr uint32_t command_queue_alignment = 4096;
inline constexpr uint32_t command_inline_size = 16;
inline constexpr uint32_t mailbox_data_size = 512;
inline constexpr uint32_t mailbox_alignment = 1024;

// Whether the device could fetch the command and store its reply.
RDMADEV_NAMED_ENUM(DeliveryStatus, uint8_t,
  (ok, 0x0)
  (signature_error, 0x1)
  (token_error, 0x2)
  (bad_block_number, 0x3)
  (output_pointer_misaligned, 0x4)
  (input_pointer_misaligned, 0x5)
  (firmware_error, 0x6)
  (input_length_error, 0x7)
  (output_length_error, 0x8)
  (reserved_field_not_clear, 0x9)
  (bad_command_type, 0x10));

RDMADEV_NAMED_ENUM(CommandStatus, uint8_t,
  (ok, 0x0)
  (internal_error, 0x1)
  (bad_operation, 0x2)
  (bad_parameter, 0x3)
  (bad_system_state, 0x4)
  (bad_resource, 0x5)
  (resource_busy, 0x6)
  (limit_exceeded, 0x8)
  (bad_resource_state, 0x9)
  (bad_index, 0xa)
  (no_resources, 0xf)
  (bad_qp_state, 0x10)
  (bad_packet, 0x30)
  (bad_size_outstanding_cqes, 0x40)
  (bad_input_length, 0x50)
  (bad_output_length, 0x51));

// Ownership is 1 while the device has the entry.
RDMADEV_LAYOUT(CmdQueueEntry, 0x200,
  (Bits, type, 0x0, 8)
  (Bits, input_length, 0x20, 32)
  (Bits64, input_mailbox_pointer, 0x40)
  (Bytes, command_input_inline_data, 0x80, 128)
  (Bytes, command_output_inline_data, 0x100, 128)
  (Bits64, output_mailbox_pointer, 0x180)
  (Bits, output_length, 0x1c0, 32)
  (Bits, token, 0x1e0, 8)
  (Bits, signature, 0x1e8, 8)
  (Bits, status, 0x1f8, 7)
  (Bits, ownership, 0x1ff, 1));

// One block of a mailbox chain.
RDMADEV_LAYOUT(CmdIfBox, 0x1200,
  (Bytes, mailbox_data, 0x0, 4096)
  (Bits64, next_pointer, 0x1180)
  (Bits, block_number, 0x11c0, 32)
  (Bits, token, 0x11e8, 8)
  (Bits, ctrl_signature, 0x11f0, 8)
  (Bits, signature, 0x11f8, 8));

// These lie over the start of every command and every reply. Alone, they serve for those that carry
// nothing more.
RDMADEV_LAYOUT(MboxIn, 0x80,
  (Bits, opcode, 0x0, 16)
  (Bits, uid, 0x10, 16)
  (Bits, op_mod, 0x30, 16));

RDMADEV_LAYOUT(MboxOut, 0x80,
  (Bits, status, 0x0, 8)
  (Bits, syndrome, 0x20, 32));

}  // namespace rdmadev::mlx5::hw
