// Describes memory to a device as a list of equal pages.
#pragma once

#include <algorithm>
#include <optional>

#include "lib/base/bits.hpp"
#include "lib/bus/dma_space.hpp"

namespace rdmadev {

// A page size in a device's page list, which is independent of the host's. It is made from a shift
// and never from a number of bytes, so that the two cannot be mixed up.
struct PageSize {
  unsigned shift;

  constexpr uint64_t bytes() const { return uint64_t{1} << shift; }
  constexpr uint64_t offset_of(Iova iova) const { return to_underlying(iova) & (bytes() - 1); }
  constexpr Iova page_of(Iova iova) const { return Iova{to_underlying(iova) - offset_of(iova)}; }

  auto operator<=>(const PageSize&) const = default;
};

inline constexpr PageSize page_4k{12};

// A set of page sizes: each size in bytes is one bit.
struct PageSizes {
  uint64_t bits;

  static constexpr PageSizes between(PageSize smallest, PageSize largest) {
    return {(largest.bytes() - smallest.bytes()) | largest.bytes()};
  }
};

// The largest size that the runs allow, but none larger than it takes to hold them in one page.
// A region's page offsets must also match those of the address that requests use for it.
std::optional<PageSize> choose_page_size(std::span<const DmaRun> runs, PageSizes supported,
                                         std::optional<uint64_t> address = {});

// Where a queue starts in its first page, in units of 1/64 page.
struct QuantizedOffset {
  PageSize page_size;
  uint32_t units;

  bool operator==(const QuantizedOffset&) const = default;
};

// Halves the page, down to 4 KiB, until the offset is a whole number of units that fits the field.
Result<QuantizedOffset> quantize_offset(PageSize largest, Iova start, unsigned field_bits);

// Counting and filling both walk the runs through this, so they cannot disagree. A page larger than
// the one asked for is split, and only the parts that hold bytes are listed.
template <class Visit>
void for_each_page(std::span<const DmaRun> runs, PageSize size, Visit&& visit) {
  for (const DmaRun& run : runs) {
    for (Iova page = size.page_of(run.iova); page < run.iova + run.length;
         page = page + size.bytes()) {
      visit(page);
    }
  }
}

inline uint64_t count_pages(std::span<const DmaRun> runs, PageSize size) {
  uint64_t count = 0;
  for_each_page(runs, size, [&](Iova) { ++count; });
  return count;
}

// Turns a scatter list into the pages of one region, piece by piece, with no allocation.
class ScatterMapper {
 public:
  ScatterMapper(PageSize size, uint64_t capacity) : size_(size), capacity_(capacity) {}

  // Calls set_page(index, page) for each new page, and returns how many bytes it took. That is less
  // than the piece's length if a gap lies before it or the list is full.
  template <class SetPage>
  uint64_t add(DmaRun piece, SetPage&& set_page) {
    const bool continues = length_ != 0 && piece.iova == end_;
    const bool on_boundary = size_.offset_of(end_) == 0 && size_.offset_of(piece.iova) == 0;
    if (piece.length == 0 || (length_ != 0 && !continues && !on_boundary)) {
      return 0;
    }
    // A piece that continues inside a page finds that page in the list already.
    Iova covered =
        continues ? size_.page_of(end_ + (size_.bytes() - 1)) : size_.page_of(piece.iova);
    const Iova piece_end = piece.iova + piece.length;
    for (; covered < piece_end && pages_ < capacity_; covered = covered + size_.bytes()) {
      set_page(pages_++, covered);
    }
    if (covered <= piece.iova) {
      return 0;
    }
    end_ = std::min(covered, piece_end);
    const uint64_t taken = to_underlying(end_) - to_underlying(piece.iova);
    length_ += taken;
    return taken;
  }

  uint64_t pages() const { return pages_; }
  uint64_t length() const { return length_; }

 private:
  PageSize size_;
  uint64_t capacity_;
  uint64_t pages_ = 0;
  uint64_t length_ = 0;
  Iova end_{};
};

}  // namespace rdmadev
