// ICM, the host memory that holds the card's tables.
#pragma once

#include "pmd/mlx4/driver/firmware.hpp"

namespace rdmadev::mlx4 {

// MAP_FA or MAP_ICM_AUX, or MAP_ICM at that address.
Result<> lend_memory(Firmware& firmware, hw::Opcode opcode, const DmaBuffer& memory,
                     uint64_t address = 0);

struct IcmTable {
  uint64_t base = 0;
  uint64_t entry_size = 0;
  unsigned log_count = 0;

  uint32_t count() const { return 1U << log_count; }
  uint64_t address(uint64_t index) const { return base + index * entry_size; }
};

// It grows by chunks as entries come into use, and keeps them until the device is closed.
class Icm {
 public:
  static constexpr uint64_t chunk_size = 64 << 10;

  Icm(Firmware& firmware, DmaMemory& memory) : firmware_(firmware), memory_(memory) {}

  Result<> provide(const IcmTable& table, uint64_t first, uint64_t count = 1);
  // From an address that was provided to the end of its chunk.
  std::span<std::byte> from(uint64_t address) const;
  Result<> unmap_all();

 private:
  Firmware& firmware_;
  DmaMemory& memory_;
  reserve::Map<uint64_t, DmaBuffer> chunks_;
};

}  // namespace rdmadev::mlx4
