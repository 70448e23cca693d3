#include "lib/bus/iova_allocator.hpp"

#include <algorithm>

#include "lib/base/bits.hpp"

namespace rdmadev {

void IovaAllocator::release(DmaRun run) {
  const uint64_t start = to_underlying(run.iova);
  uint64_t end = start + run.length;
  if (const auto next = free_.find(end); next != free_.end()) {
    end = next->second;
    free_.erase(next);
  }
  const auto after = free_.lower_bound(start);
  if (after != free_.begin() && std::prev(after)->second == start) {
    std::prev(after)->second = end;
  } else {
    free_.emplace(start, end);
  }
}

std::optional<Iova> IovaAllocator::allocate(std::span<const std::byte> pages) {
  constexpr uint64_t largest_page = uint64_t{1} << 30;
  const uint64_t alignment = std::min(std::bit_ceil(pages.size()), largest_page);
  const auto address = reinterpret_cast<uintptr_t>(pages.data());

  for (const uint64_t from : {cursor_, uint64_t{0}}) {
    auto range = free_.upper_bound(from);
    if (range != free_.begin()) {
      --range;
    }
    for (; range != free_.end(); ++range) {
      const auto [range_start, range_end] = *range;
      const uint64_t lowest = std::max(range_start, from);
      const uint64_t start = lowest + ((address - lowest) & (alignment - 1));
      const uint64_t end = start + pages.size();
      if (end > range_end) {
        continue;
      }
      free_.erase(range);
      if (range_start < start) {
        free_.emplace(range_start, start);
      }
      if (end < range_end) {
        free_.emplace(end, range_end);
      }
      cursor_ = end;
      return Iova{start};
    }
  }
  return std::nullopt;
}

}  // namespace rdmadev
