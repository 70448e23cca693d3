// Memory that a driver shares with its device: in hugepages, on the device's NUMA node.
#pragma once

#include <map>
#include <memory>
#include <string_view>

#include "lib/bus/range_allocator.hpp"
#include "lib/mem/dma_chunk.hpp"
#include "lib/mem/pinned_range.hpp"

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
    DmaMemory* owner;
    uint64_t size;
    void operator()(std::byte* memory) const;
  };

  std::unique_ptr<std::byte, Free> memory_;
  PinnedRange pinned_;
};

// One thread at a time uses it and frees what it gave. It grows and shrinks with demand. Freeing
// does not use the C++ heap.
class DmaMemory {
 public:
  DmaMemory(DmaSpace& space, int numa_node) : space_(space), numa_node_(numa_node) {}
  DmaMemory(const DmaMemory&) = delete;
  ~DmaMemory();

  // The purpose, such as "a completion queue", is for the error message.
  Result<DmaBuffer> allocate(uint64_t bytes, std::string_view purpose);

  // At consecutive device addresses, and aligned to its size. It is at most 2 MiB.
  Result<DmaBuffer> allocate_table(uint64_t bytes, std::string_view purpose);

  // Maps the application's memory.
  Result<PinnedRange> pin(std::span<std::byte> bytes, DmaAccess access) {
    return PinnedRange::pin(space_, bytes, access);
  }

  // For a device that could not be stopped: from now on buffers are leaked, not freed.
  void leak_buffers() { leaking_ = true; }

  // In the buffers of all devices of the process.
  static uint64_t bytes_in_use();

 private:
  friend DmaBuffer::Free;

  struct Chunk {
    FileMapping memory;
    PinnedRange pinned;  // all of it, where the space maps whole chunks
    uint64_t buffers = 0;

    uint64_t size() const { return memory.get_deleter().length; }
  };
  using Chunks = std::map<uint64_t, Chunk>;  // by address

  Result<DmaBuffer> allocate_aligned(uint64_t bytes, uint64_t alignment, PinnedRange::Map map,
                                     std::string_view purpose);
  Result<> add_chunk(uint64_t wanted_bytes, std::string_view purpose);
  void remove_chunk(Chunks::iterator chunk);
  Chunks::iterator chunk_at(uint64_t address) { return std::prev(chunks_.upper_bound(address)); }
  void free(uint64_t address, uint64_t size);

  DmaSpace& space_;
  int numa_node_;
  RangeAllocator ranges_;
  Chunks chunks_;
  uint64_t chunk_bytes_ = 0;
  // One empty chunk is kept, so that making and destroying a queue needs no system call.
  std::optional<Chunks::iterator> spare_;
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
