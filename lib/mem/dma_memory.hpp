// Memory that a driver shares with its device: in the EAL's hugepages, on the device's NUMA node.
#pragma once

#include <memory>
#include <string_view>

#include "lib/mem/dma_mapper.hpp"

namespace rdmadev {

class DmaMemory;

// Zeroed whole pages. Free one only when the device has given it up, or has been stopped.
class DmaBuffer {
 public:
  DmaBuffer() = default;
  DmaBuffer(DmaBuffer&&) = default;
  DmaBuffer& operator=(DmaBuffer&& other) noexcept {
    // The old pages are unmapped before they are freed.
    pinned_ = std::move(other.pinned_);
    memory_ = std::move(other.memory_);
    return *this;
  }

  std::byte* data() const { return memory_.get(); }
  uint64_t size() const { return memory_ ? pinned_.bytes().size() : 0; }
  std::span<const DmaRun> runs() const { return pinned_.view().runs(); }
  Iova iova(uint64_t offset = 0) const { return pinned_.view().run_at(offset).iova; }

 private:
  friend DmaMemory;

  struct Free {
    const DmaMemory* owner;
    void operator()(std::byte* memory) const;
  };

  std::unique_ptr<std::byte, Free> memory_;
  PinnedRange pinned_;
};

// One thread at a time uses it and frees what it gave.
class DmaMemory {
 public:
  DmaMemory(DmaSpace& space, int numa_node)
      : mapper_(space), table_mapper_(space, &DmaSpace::map_whole), numa_node_(numa_node) {}

  // The purpose, such as "a completion queue", is for the error message.
  Result<DmaBuffer> allocate(uint64_t bytes, std::string_view purpose,
                             uint64_t alignment = dma_page_size);

  // At consecutive device addresses, and aligned to its size. It is at most 2 MiB.
  Result<DmaBuffer> allocate_table(uint64_t bytes, std::string_view purpose);

  // Maps the application's memory.
  Result<PinnedRange> pin(std::span<std::byte> bytes, DmaAccess access) {
    return mapper_.pin(bytes, access);
  }

  // For a device that could not be stopped: from now on buffers are leaked, not freed.
  void leak_buffers() { leaking_ = true; }

 private:
  friend DmaBuffer::Free;

  Result<DmaBuffer> allocate_with(DmaMapper& mapper, uint64_t bytes, std::string_view purpose,
                                  uint64_t alignment);

  DmaMapper mapper_;
  DmaMapper table_mapper_;
  int numa_node_;
  bool leaking_ = false;
};

// Cuts pages into cache lines, for doorbell records.
class DmaLinePool {
 public:
  struct Line {
    std::byte* data;
    Iova iova;
  };
  struct Return {
    DmaLinePool* pool;
    Iova iova;
    void operator()(std::byte* data) const { pool->free_.push_back({data, iova}); }
  };
  using Lease = std::unique_ptr<std::byte, Return>;

  explicit DmaLinePool(DmaMemory& memory) : memory_(memory) {}

  // The line is zeroed.
  Result<Lease> take();
  static Iova iova_of(const Lease& lease) { return lease.get_deleter().iova; }

 private:
  DmaMemory& memory_;
  std::vector<DmaBuffer> pages_;
  std::vector<Line> free_;
};

}  // namespace rdmadev
