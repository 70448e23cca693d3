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

// The IOVA gets the same alignment as the pointer.
Result<Iova> LocalDma::add(const std::byte* like, Mapping mapping) {
  // Allocate first, so that std::bad_alloc leaves nothing to undo.
  if (is_watching_) {
    const auto first = reinterpret_cast<uintptr_t>(mapping.pages.data());
    mapping.watch = std::make_unique<WatchedPages::Entry>(
        watched_pages_, PageRange{first, first + mapping.pages.size()});
  }
  std::map<uint64_t, Mapping> made;
  auto node = made.extract(made.emplace(0, std::move(mapping)).first);
  const std::optional<Iova> start = addresses_.allocate({like, node.mapped().extent});
  if (!start) {
    return fail(ENOMEM, "the emulated device has no addresses left for {} bytes",
                node.mapped().pages.size());
  }
  node.key() = to_underlying(*start);
  mappings_.insert(std::move(node));
  return *start;
}

Result<std::vector<DmaRun>> LocalDma::map_whole(std::span<std::byte> pages, DmaAccess access) {
  std::vector<DmaRun> runs(1);
  const bool writable = access == DmaAccess::read_write;
  runs[0] = {RDMADEV_TRY(add(pages.data(), {pages, pages.size(), writable, false})), pages.size()};
  return runs;
}

// Scattered host pages lie in reverse order, each followed by a hole.
Result<std::vector<DmaRun>> LocalDma::map(std::span<std::byte> pages, DmaAccess access) {
  if (layout_ == IovaLayout::contiguous) {
    return map_whole(pages, access);
  }
  const uint64_t lead = reinterpret_cast<uintptr_t>(pages.data()) % host_page_;
  const uint64_t end = lead + pages.size();
  const uint64_t count = divide_up(end, host_page_);
  std::vector<DmaRun> runs(count);
  const Iova start = RDMADEV_TRY(add(
      pages.data() - lead, {pages, count * 2 * host_page_, access == DmaAccess::read_write, true}));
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
  const DmaWindow window = window_in(mapping, start, iova, host_page_);
  if (window.length == 0 || mapping.watch == nullptr || !mapping.watch->has_changed()) {
    return window;
  }
  const uint64_t offset =
      align_down(to_underlying(iova) - to_underlying(window.start), dma_page_size);
  std::byte* const page = window.memory + offset;
  const PageState state = mapping.watch->state_at(reinterpret_cast<uintptr_t>(page));
  if (state == PageState::gone || state == PageState::inaccessible) {
    return {};
  }
  return {window.start + offset, dma_page_size, page,
          window.writable && state == PageState::read_write};
}

DmaWindow LocalDma::window_in(const Mapping& mapping, uint64_t start, Iova iova,
                              uint64_t host_page) {
  const uint64_t offset = to_underlying(iova) - start;
  if (offset >= mapping.extent) {
    return {};
  }
  if (!mapping.scattered) {
    return {Iova{start}, mapping.extent, mapping.pages.data(), mapping.writable};
  }
  // These count from the start of the first host page.
  const uint64_t lead = reinterpret_cast<uintptr_t>(mapping.pages.data()) % host_page;
  const uint64_t page = (mapping.extent - 1 - offset) / (2 * host_page) * host_page;
  const uint64_t first = std::max(page, lead);
  const uint64_t end = std::min(page + host_page, lead + mapping.pages.size());
  const uint64_t wanted = page + offset % (2 * host_page);
  if (wanted < first || wanted >= end) {
    return {};
  }
  return {Iova{to_underlying(iova) - (wanted - first)}, end - first,
          mapping.pages.data() + (first - lead), mapping.writable};
}

}  // namespace rdmadev::emu
