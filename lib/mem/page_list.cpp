#include "lib/mem/page_list.hpp"

namespace rdmadev {

std::optional<PageSize> choose_page_size(std::span<const DmaRun> runs, PageSizes supported,
                                         std::optional<uint64_t> address) {
  if (runs.empty()) {
    return std::nullopt;
  }
  const uint64_t first = to_underlying(runs.front().iova);
  // ORs together every address that must be page-aligned. The page size must divide the result.
  uint64_t boundaries = address ? *address ^ first : 0;
  uint64_t length = runs.front().length;
  for (size_t index = 1; index < runs.size(); ++index) {
    const DmaRun& previous = runs[index - 1];
    boundaries |= to_underlying(previous.iova + previous.length) | to_underlying(runs[index].iova);
    length += runs[index].length;
  }

  std::optional<PageSize> best;
  for (uint64_t sizes = supported.bits; sizes != 0; sizes &= sizes - 1) {
    const PageSize size{static_cast<unsigned>(std::countr_zero(sizes))};
    if (boundaries % size.bytes() != 0) {
      break;
    }
    best = size;
    if (first % size.bytes() + length <= size.bytes()) {
      break;
    }
  }
  return best;
}

Result<QuantizedOffset> quantize_offset(PageSize largest, Iova start, unsigned field_bits) {
  constexpr uint64_t units_per_page = 64;
  for (PageSize size = largest; size >= page_4k; --size.shift) {
    const uint64_t unit = size.bytes() / units_per_page;
    const uint64_t offset = size.offset_of(start);
    if (offset % unit == 0 && (offset / unit) >> field_bits == 0) {
      return QuantizedOffset{size, static_cast<uint32_t>(offset / unit)};
    }
  }
  const uint64_t unit = page_4k.bytes() / units_per_page;
  return fail(EINVAL,
              "the queue starts {:#x} bytes into a 4 KiB page, and the device needs a multiple of "
              "{} below {:#x}",
              page_4k.offset_of(start), unit, unit << field_bits);
}

}  // namespace rdmadev
