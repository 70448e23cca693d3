// Hands out ranges of a DMA address space.
#pragma once

#include <array>

#include "lib/bus/dma_space.hpp"
#include "lib/bus/range_allocator.hpp"

namespace rdmadev {

// A released range first waits in a quarantine, so that a late DMA to it faults. It must be reused
// after that: Linux frees no IOMMU page table until the device is closed, so each address that was
// ever mapped costs kernel memory.
class IovaAllocator {
 public:
  // The quarantine's limits. It keeps the last few ranges, however long they are.
  static constexpr size_t most_quarantined = 1024;
  static constexpr size_t fewest_quarantined = 2;
  static constexpr uint64_t quarantine_bytes = uint64_t{64} << 20;

  void add_window(DmaRun window) {
    ranges_.add_arena(static_cast<uint64_t>(window.iova), window.length);
  }

  // Keeps the low bits of the pages' virtual address, as many as their length can use, so that the
  // IOMMU and the device can both describe them with large pages.
  std::optional<Iova> allocate(std::span<const std::byte> pages);
  // It does not use the C++ heap.
  void release(DmaRun run);

 private:
  void reuse_oldest();

  RangeAllocator ranges_;
  std::array<DmaRun, most_quarantined> quarantine_{};  // a ring
  size_t oldest_ = 0;
  size_t quarantined_ = 0;
  uint64_t quarantined_bytes_ = 0;
};

// How an IOVA range of this length is aligned with its virtual address.
uint64_t iova_alignment(uint64_t length);

}  // namespace rdmadev
