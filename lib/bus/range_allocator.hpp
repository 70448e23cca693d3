// Hands out aligned ranges of an address space, by best fit and in logarithmic time.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

namespace rdmadev {

// Addresses and lengths are whole 4 KiB pages. Only add() and allocate() use the C++ heap, and they
// change nothing if it is full.
class RangeAllocator {
 public:
  // Adds free space. No range spans two arenas, even if they are adjacent.
  void add_arena(uint64_t start, uint64_t length);
  // The arena must be wholly free.
  void remove_arena(uint64_t start);

  // The start of the range is `offset` past a multiple of the alignment, a power of two.
  std::optional<uint64_t> allocate(uint64_t length, uint64_t alignment, uint64_t offset = 0);
  void release(uint64_t start);

 private:
  using FreeList = std::set<std::pair<uint64_t, uint64_t>>;  // length, start

  struct Range {
    uint64_t length;
    uint64_t arena;  // its start
    // While the range is in use, this holds the node that release() puts on the free list.
    FreeList::node_type node;

    bool is_free() const { return node.empty(); }
  };
  using Ranges = std::map<uint64_t, Range>;

  void split(Ranges::iterator free, uint64_t start, uint64_t length);

  Ranges ranges_;
  FreeList free_;
};

}  // namespace rdmadev
