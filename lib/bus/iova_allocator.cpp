#include "lib/bus/iova_allocator.hpp"

#include <algorithm>

#include "lib/base/bits.hpp"

namespace rdmadev {

uint64_t iova_alignment(uint64_t length) {
  constexpr uint64_t largest_page = uint64_t{1} << 30;
  return std::bit_ceil(std::clamp(length, dma_page_size, largest_page));
}

std::optional<Iova> IovaAllocator::allocate(std::span<const std::byte> pages) {
  const auto address = reinterpret_cast<uintptr_t>(pages.data());
  for (;; reuse_oldest()) {
    if (const auto start = ranges_.allocate(pages.size(), iova_alignment(pages.size()), address)) {
      return Iova{*start};
    }
    if (quarantined_ == 0) {
      return std::nullopt;
    }
  }
}

void IovaAllocator::release(DmaRun run) {
  while (quarantined_ == most_quarantined || (quarantined_ >= fewest_quarantined &&
                                              quarantined_bytes_ + run.length > quarantine_bytes)) {
    reuse_oldest();
  }
  quarantine_[(oldest_ + quarantined_++) % most_quarantined] = run;
  quarantined_bytes_ += run.length;
}

void IovaAllocator::reuse_oldest() {
  const DmaRun run = quarantine_[std::exchange(oldest_, (oldest_ + 1) % most_quarantined)];
  --quarantined_;
  quarantined_bytes_ -= run.length;
  ranges_.release(to_underlying(run.iova));
}

}  // namespace rdmadev
