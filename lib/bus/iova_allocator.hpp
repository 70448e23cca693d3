// Hands out ranges of a DMA address space.
#pragma once

#include <map>
#include <optional>

#include "lib/bus/dma_space.hpp"

namespace rdmadev {

class IovaAllocator {
 public:
  // Makes a range available: at first, and again after allocate().
  void release(DmaRun run);

  // Keeps the low bits of the pages' virtual address, as many as their length can use, so that the
  // IOMMU and the device can both describe them with large pages.
  std::optional<Iova> allocate(std::span<const std::byte> pages);

 private:
  std::map<uint64_t, uint64_t> free_;  // start -> end
  // Searching on from the last range delays reuse, so that a stale IOVA faults.
  uint64_t cursor_ = 0;
};

}  // namespace rdmadev
