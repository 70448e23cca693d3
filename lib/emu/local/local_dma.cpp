#include "lib/emu/local/local_dma.hpp"

#include "lib/base/bits.hpp"

namespace rdmadev::emu {
namespace {

// Above 32 bits, so that a truncated address faults; below any pointer, so that one does too.
constexpr DmaRun address_space{Iova{uint64_t{1} << 40}, uint64_t{1} << 44};

// Scattered pages lie in reverse order, each followed by a hole.
constexpr uint64_t scattered_stride = 2 * dma_page_size;

}  // namespace

LocalDma::LocalDma(IovaLayout layout) : layout_(layout) { addresses_.release(address_space); }

Result<std::vector<DmaRun>> LocalDma::map(std::span<std::byte> pages, DmaAccess access) {
  const uint64_t count = pages.size() / dma_page_size;
  const uint64_t extent =
      layout_ == IovaLayout::scattered ? count * scattered_stride : pages.size();
  const std::optional<Iova> start = addresses_.allocate({pages.data(), extent});
  if (!start) {
    return fail(ENOMEM, "the emulated device has no addresses left for {} bytes", pages.size());
  }
  mappings_.emplace(to_underlying(*start), Mapping{pages, extent, access == DmaAccess::read_write});

  if (layout_ == IovaLayout::contiguous) {
    return std::vector{DmaRun{*start, pages.size()}};
  }
  std::vector<DmaRun> runs(count);
  for (uint64_t page = 0; page < count; ++page) {
    runs[page] = {*start + (count - 1 - page) * scattered_stride, dma_page_size};
  }
  return runs;
}

void LocalDma::unmap(std::span<const DmaRun> runs) {
  const Iova start = runs.back().iova;
  const auto mapping = mappings_.extract(to_underlying(start));
  addresses_.release({start, mapping.mapped().extent});
}

DmaWindow LocalDma::translate(Iova iova) const {
  const auto after = mappings_.upper_bound(to_underlying(iova));
  if (after == mappings_.begin()) {
    return {};
  }
  const auto& [start, mapping] = *std::prev(after);
  const uint64_t offset = to_underlying(iova) - start;
  if (offset >= mapping.extent) {
    return {};
  }
  if (layout_ == IovaLayout::contiguous) {
    return {Iova{start}, mapping.extent, mapping.pages.data(), mapping.writable};
  }
  if (offset % scattered_stride >= dma_page_size) {
    return {};
  }
  const uint64_t from_end = (offset / scattered_stride + 1) * dma_page_size;
  return {Iova{align_down(to_underlying(iova), dma_page_size)}, dma_page_size,
          mapping.pages.last(from_end).data(), mapping.writable};
}

}  // namespace rdmadev::emu
