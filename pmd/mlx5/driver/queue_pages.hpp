// A queue's memory, as the pages that one kind of context can describe.
#pragma once

#include "lib/base/layout.hpp"
#include "lib/mem/page_list.hpp"

namespace rdmadev::mlx5 {

class QueuePages {
 public:
  // The width of the context's page_offset field decides which page sizes fit.
  template <class Context>
  static Result<QueuePages> of(std::span<const DmaRun> runs, Field<Context> page_offset) {
    return of(runs, page_offset.width);
  }

  size_t list_bytes() const { return count_pages(runs_, start_.page_size) * sizeof(uint64_t); }
  uint32_t log_page_size() const { return start_.page_size.shift - page_4k.shift; }
  uint32_t page_offset() const { return start_.units; }

  template <class Layout>
  void write_list(View<Layout> view, Field64<Layout> list) const {
    uint64_t index = 0;
    for_each_page(runs_, start_.page_size, [&](Iova page) { view.set(list[index++], page); });
  }

 private:
  static Result<QueuePages> of(std::span<const DmaRun> runs, unsigned offset_bits);

  std::span<const DmaRun> runs_;
  QuantizedOffset start_{page_4k, 0};
};

inline Result<QueuePages> QueuePages::of(std::span<const DmaRun> runs, unsigned offset_bits) {
  QueuePages pages;
  pages.runs_ = runs;
  if (runs.empty()) {
    return pages;
  }
  // Runs meet on 4 KiB boundaries, so some size always fits.
  constexpr PageSizes sizes = PageSizes::between(page_4k, PageSize{30});
  const Iova start = runs.front().iova;
  // An aligned queue gets pages that need no offset, which is all that Linux uses for most queues.
  const bool aligned = page_4k.offset_of(start) == 0;
  pages.start_ = RDMADEV_TRY(
      quantize_offset(*choose_page_size(runs, sizes), start, aligned ? 0 : offset_bits));
  return pages;
}

}  // namespace rdmadev::mlx5
