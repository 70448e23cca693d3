#include "lib/bus/range_allocator.hpp"

#include "lib/bus/dma_space.hpp"

namespace rdmadev {

void RangeAllocator::add_arena(uint64_t start, uint64_t length) {
  FreeList entry{{length, start}};
  ranges_.emplace(start, Range{length, start});
  free_.merge(entry);
}

void RangeAllocator::remove_arena(uint64_t start) {
  free_.erase({ranges_.extract(start).mapped().length, start});
}

std::optional<uint64_t> RangeAllocator::allocate(uint64_t length, uint64_t alignment,
                                                 uint64_t offset) {
  // A free range of this length fits wherever it starts. Shorter ones fit only by luck, and there
  // may be very many, so all but a few are passed over while a long one is left.
  const auto sure_fit = free_.lower_bound({length + alignment - dma_page_size, 0});
  unsigned tries_left = 8;
  for (auto candidate = free_.lower_bound({length, 0}); candidate != free_.end();) {
    const auto [free_length, free_start] = *candidate;
    const uint64_t padding = (offset - free_start) & (alignment - 1);
    if (padding + length <= free_length) {
      split(ranges_.find(free_start), free_start + padding, length);
      return free_start + padding;
    }
    candidate = sure_fit != free_.end() && --tries_left == 0 ? sure_fit : std::next(candidate);
  }
  return std::nullopt;
}

// Cuts a free range into a used one, and what stays free before and after that.
void RangeAllocator::split(Ranges::iterator free, uint64_t start, uint64_t length) {
  const uint64_t free_start = free->first;
  const uint64_t free_end = free_start + free->second.length;
  const uint64_t arena = free->second.arena;

  // All nodes are made first, in case the heap is full.
  Ranges pieces;
  FreeList free_pieces;
  for (const auto& [from, to] : {std::pair{free_start, start}, {start + length, free_end}}) {
    if (from != to) {
      pieces.emplace(from, Range{to - from, arena});
      free_pieces.emplace(to - from, from);
    }
  }
  Range& used = pieces.emplace(start, Range{length, arena}).first->second;

  used.node = free_.extract({free_end - free_start, free_start});
  ranges_.erase(free);
  ranges_.merge(pieces);
  free_.merge(free_pieces);
}

void RangeAllocator::release(uint64_t start) {
  auto range = ranges_.find(start);
  FreeList::node_type node = std::move(range->second.node);
  const auto claim_if_free = [&](Ranges::iterator neighbour) {
    return neighbour->second.is_free() && neighbour->second.arena == range->second.arena &&
           free_.erase({neighbour->second.length, neighbour->first}) != 0;
  };
  if (const auto after = std::next(range); after != ranges_.end() && claim_if_free(after)) {
    range->second.length += after->second.length;
    ranges_.erase(after);
  }
  if (range != ranges_.begin() && claim_if_free(std::prev(range))) {
    std::prev(range)->second.length += range->second.length;
    range = std::prev(ranges_.erase(range));
  }
  node.value() = {range->second.length, range->first};
  free_.insert(std::move(node));
}

}  // namespace rdmadev
