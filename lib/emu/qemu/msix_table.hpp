// The MSI-X table and pending bits, which lie in one of the function's BARs.
#pragma once

#include <cstdint>
#include <vector>

#include "lib/emu/qemu/config_space.hpp"

namespace rdmadev::emu::qemu {

struct MsiMessage {
  uint64_t address;
  uint32_t data;

  bool operator==(const MsiMessage&) const = default;
};

class MsixTable {
 public:
  explicit MsixTable(const PciDescription& description);

  bool holds(BarLocation location) const;
  // As the specification says, only aligned accesses of 4 and 8 bytes have a meaning.
  uint64_t read(uint64_t offset, unsigned size) const;
  void write(uint64_t offset, uint64_t value, unsigned size);

  void raise(unsigned vector);
  // The messages of the pending vectors that are not masked. They are then no longer pending.
  std::vector<MsiMessage> take_messages();

  void reset();

 private:
  uint32_t read_word(uint64_t offset) const;

  unsigned bar_;
  uint64_t table_offset_;
  uint64_t pending_offset_;
  std::vector<uint32_t> table_;
  std::vector<uint32_t> pending_;
};

}  // namespace rdmadev::emu::qemu
