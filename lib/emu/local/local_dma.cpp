#include "lib/emu/local/local_dma.hpp"

#include "lib/base/bits.hpp"

namespace rdmadev::emu {
namespace {

// Above 32 bits, so that a truncated address faults; below any pointer, so that one does too.
constexpr DmaRun address_space{Iova{uint64_t{1} << 40}, uint64_t{1} << 44};

}  // namespace

LocalDma::LocalDma(IovaLayout layout, uint64_t host_page) : layout_(layout), host_page_(host_page) {
  addresses_.add_window(address_space);
}

// The addresses are aligned as the pointer is.
Result<Iova> LocalDma::add(const std::byte* like, const Mapping& mapping) {
  const std::optional<Iova> start = addresses_.allocate({like, mapping.extent});
  if (!start) {
    return fail(ENOMEM, "the emulated device has no addresses left for {} bytes",
                mapping.pages.size());
  }
  mappings_.emplace(to_underlying(*start), mapping);
  return *start;
}

Result<std::vector<DmaRun>> LocalDma::map_whole(std::span<std::byte> pages, DmaAccess access) {
  const Mapping mapping{pages, pages.size(), access == DmaAccess::read_write, false};
  return std::vector{DmaRun{RDMADEV_TRY(add(pages.data(), mapping)), pages.size()}};
}

// Scattered host pages lie in reverse order, each followed by a hole.
Result<std::vector<DmaRun>> LocalDma::map(std::span<std::byte> pages, DmaAccess access) {
  if (layout_ == IovaLayout::contiguous) {
    return map_whole(pages, access);
  }
  const uint64_t lead = reinterpret_cast<uintptr_t>(pages.data()) % host_page_;
  const uint64_t end = lead + pages.size();
  const uint64_t count = divide_up(end, host_page_);
  const Iova start = RDMADEV_TRY(add(
      pages.data() - lead, {pages, count * 2 * host_page_, access == DmaAccess::read_write, true}));
  std::vector<DmaRun> runs(count);
  for (uint64_t page = 0; page < count; ++page) {
    const uint64_t skipped = page == 0 ? lead : 0;
    runs[page] = {start + (count - 1 - page) * 2 * host_page_ + skipped,
                  std::min(host_page_, end - page * host_page_) - skipped};
  }
  return runs;
}

void LocalDma::unmap(std::span<const DmaRun> runs) {
  const auto mapping =
      mappings_.extract(std::prev(mappings_.upper_bound(to_underlying(runs.back().iova))));
  addresses_.release({Iova{mapping.key()}, mapping.mapped().extent});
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
  if (!mapping.scattered) {
    return {Iova{start}, mapping.extent, mapping.pages.data(), mapping.writable};
  }
  // These count from the start of the first host page.
  const uint64_t lead = reinterpret_cast<uintptr_t>(mapping.pages.data()) % host_page_;
  const uint64_t page = (mapping.extent - 1 - offset) / (2 * host_page_) * host_page_;
  const uint64_t first = std::max(page, lead);
  const uint64_t end = std::min(page + host_page_, lead + mapping.pages.size());
  const uint64_t wanted = page + offset % (2 * host_page_);
  if (wanted < first || wanted >= end) {
    return {};
  }
  return {Iova{to_underlying(iova) - (wanted - first)}, end - first,
          mapping.pages.data() + (first - lead), mapping.writable};
}

}  // namespace rdmadev::emu
