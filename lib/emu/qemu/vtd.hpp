// DMA through a guest's Intel IOMMU. QEMU's proxy device bypasses it, so we walk its tables.
#pragma once

#include <cstdint>

#include "lib/emu/qemu/guest_memory.hpp"

namespace rdmadev::emu::qemu {

// Both read 0 in a guest that has no IOMMU.
struct VtdRegisters {
  static constexpr uint64_t status_address = 0xfed9'001c;      // 32 bits
  static constexpr uint64_t root_table_address = 0xfed9'0020;  // 64 bits

  uint64_t status = 0;
  uint64_t root_table = 0;
};

// The requester is the function's bus, device and function numbers, in 8, 5 and 3 bits. Nothing
// tells us of an invalidation, so the result must not be kept.
DmaWindow vtd_translate(const GuestMemory& memory, VtdRegisters registers, uint16_t requester,
                        Iova iova);

}  // namespace rdmadev::emu::qemu
