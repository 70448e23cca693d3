// A virtual machine's RAM, mapped into this process.
#pragma once

#include <cstdint>
#include <vector>

#include "lib/base/file_descriptor.hpp"
#include "lib/base/result.hpp"
#include "lib/emu/pci_model.hpp"

namespace rdmadev::emu::qemu {

class GuestMemory {
 public:
  Result<> add(uint64_t address, uint64_t length, const FileDescriptor& file, uint64_t offset);

  // The RAM that holds a guest-physical address, or an empty window.
  DmaWindow region_at(uint64_t address) const;

  // One atomic read of an aligned word, which the guest may be changing. 0 outside RAM.
  uint64_t read64(uint64_t address) const;

 private:
  struct Region {
    uint64_t address;
    uint64_t length;
    FileMapping mapping;
  };

  std::vector<Region> regions_;
};

}  // namespace rdmadev::emu::qemu
