// The regions and rings of one memif connection. The peer can write to all of it at any time, so
// each offset and length is checked as it is used.
#pragma once

#include <span>
#include <vector>

#include "lib/base/file_descriptor.hpp"
#include "lib/base/result.hpp"
#include "lib/emu/link/memif/protocol.hpp"

namespace rdmadev::emu::memif {

struct Ring {
  RingHeader* header;
  uint16_t size;  // a power of two
  FileDescriptor interrupt;

  Descriptor& slot(uint16_t position) const {
    return reinterpret_cast<Descriptor*>(header + 1)[position & (size - 1)];
  }
};

class SharedMemory {
 public:
  Result<> add_region(const AddRegion& region, const FileDescriptor& file);
  Result<> add_ring(const AddRing& ring, FileDescriptor interrupt);

  std::span<const Ring> rings(Direction direction) const { return rings_[direction]; }

  // Null unless all of it lies in that region.
  std::byte* find(uint16_t region, uint64_t offset, uint64_t length) const {
    return region < regions_.size() && offset + length <= regions_[region].get_deleter().length
               ? regions_[region].get() + offset
               : nullptr;
  }

 private:
  std::vector<FileMapping> regions_;
  std::array<std::vector<Ring>, 2> rings_;
};

}  // namespace rdmadev::emu::memif
