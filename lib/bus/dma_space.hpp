// The addresses at which a device sees this process's memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "lib/base/result.hpp"

namespace rdmadev {

// The smallest page of every device, and the unit of its buffers. The host's may be larger: see
// host_page.hpp.
inline constexpr uint64_t dma_page_size = 4096;

// A device's address for a byte. It is its own type so that a pointer cannot stand in for it.
enum class Iova : uint64_t {};

constexpr Iova operator+(Iova iova, uint64_t offset) {
  return Iova{static_cast<uint64_t>(iova) + offset};
}

// Bytes at consecutive IOVAs.
struct DmaRun {
  Iova iova;
  uint64_t length;

  bool operator==(const DmaRun&) const = default;
};

enum class DmaAccess : uint8_t { read, read_write };

class DmaSpace {
 public:
  virtual ~DmaSpace() = default;

  // With no IOMMU at all, map() refuses whatever is not in reserved hugepages.
  virtual bool takes_only_hugepages() const { return false; }

  // Behind a hardware IOMMU, a mapping costs a system call and an IOTLB entry, so the driver's own
  // memory is mapped in hugepages. Otherwise each buffer is mapped alone, and a DMA to one that has
  // been freed faults.
  virtual bool is_hardware() const { return true; }

  // Pins whole host pages and returns where the device sees them, in order. Mapping a page twice
  // gives it two addresses. On failure nothing stays mapped.
  virtual Result<std::vector<DmaRun>> map(std::span<std::byte> pages, DmaAccess access) = 0;

  // For a table that the device reads without a page list. It gives one run if the space can.
  virtual Result<std::vector<DmaRun>> map_whole(std::span<std::byte> pages, DmaAccess access) {
    return map(pages, access);
  }

  // Takes exactly what one map() returned. No DMA reaches those pages afterwards.
  virtual void unmap(std::span<const DmaRun> runs) = 0;
};

}  // namespace rdmadev
