// The control registers. All are big-endian, and take 32-bit accesses only.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::mlx4::hw {

inline constexpr unsigned control_bar = 0;
inline constexpr unsigned doorbell_bar = 2;

// A semaphore reads 0 for the reader that thereby takes it. Writing 0 gives it back.
inline constexpr uint64_t owner_semaphore_offset = 0x8069c;
inline constexpr uint64_t flash_semaphore_offset = 0xf03fc;

// The chip is silent for a second after this write, and forgets its PCI header.
inline constexpr uint64_t reset_offset = 0xf0010;
inline constexpr uint32_t reset_value = 1;

inline constexpr uint64_t hcr_offset = 0x80680;

// The command register. Its last word starts a command. The first after a reset has toggle 1, and
// each has the opposite of the one before. The register is free again once go is clear and the
// toggle is echoed. With `event` set, status and out_param come in an EQE, under the token.
RDMADEV_LAYOUT(Hcr, 0x1c * 8,
  (Bits64, in_param, 0x00 * 8)
  (Bits, in_modifier, 0x08 * 8, 32)
  (Bits64, out_param, 0x0c * 8)
  (Bits, token, 0x14 * 8, 16)
  (Bits, status, 0x18 * 8, 8)
  (Bits, go, 0x19 * 8, 1)
  (Bits, event, 0x19 * 8 + 1, 1)
  (Bits, toggle, 0x19 * 8 + 2, 1)
  (Bits, op_modifier, 0x1a * 8, 4)
  (Bits, opcode, 0x1a * 8 + 4, 12));

inline constexpr uint64_t hcr_control_offset = hcr_offset + 0x18;
inline constexpr uint16_t polling_token = 0xffff;

// A parameter that is a mailbox holds its IOVA. Linux aligns each mailbox to its size.
inline constexpr uint32_t mailbox_size = 4096;

}  // namespace rdmadev::mlx4::hw
