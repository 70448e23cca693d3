#include "pmd/mlx4/driver/translations.hpp"

#include "pmd/mlx4/hw/mpt.hpp"

namespace rdmadev::mlx4 {
namespace {

// The card writes some entries itself, so no two blocks share a cache line.
constexpr unsigned smallest_order = 3;

}  // namespace

void Translations::open(const IcmTable& table, uint64_t reserved) {
  table_ = table;
  free_.resize(table.log_count + 1);
  for (unsigned order = std::max(log2_ceil(reserved), smallest_order); order < table.log_count;
       ++order) {
    free_[order].insert(uint64_t{1} << order);
  }
}

std::optional<uint64_t> Translations::take(unsigned order) {
  unsigned found = order;
  while (found < free_.size() && free_[found].empty()) {
    ++found;
  }
  if (found >= free_.size()) {
    return std::nullopt;
  }
  const uint64_t first = free_[found].extract(free_[found].begin()).value();
  while (found-- > order) {
    free_[found].insert(first + (uint64_t{1} << found));
  }
  return first;
}

void Translations::give_back(uint64_t first, unsigned order) {
  for (; free_[order].erase(first ^ uint64_t{1} << order) != 0; ++order) {
    first &= ~(uint64_t{1} << order);
  }
  free_[order].insert(first);
}

Result<Translations::Block> Translations::reserve(uint64_t entries) {
  const unsigned order = std::max(log2_ceil(entries), smallest_order);
  const auto first = take(order);
  if (!first) {
    return fail(
        ENOMEM,
        "the card's table of pages has no room for {} more: register less, or use hugepages",
        entries);
  }
  Block block;
  block.owner_ = {this, Return{*first, order}};
  RDMADEV_TRY(icm_.provide(table_, *first, entries));
  return block;
}

Result<Translations::Block> Translations::write(std::span<const DmaRun> runs, uint64_t address) {
  // Mappings keep an address's offset in its 4 KiB page, so some size always fits.
  const PageSize size =
      choose_page_size(runs, PageSizes::between(page_4k, PageSize{31}), address).value_or(page_4k);
  Block block = RDMADEV_TRY(reserve(count_pages(runs, size)));
  block.page_size_ = size;
  uint64_t next = table_.base + block.offset();
  std::span<std::byte> room;
  for_each_page(runs, size, [&](Iova page) {
    room = room.empty() ? icm_.from(next) : room;
    store(room.data(), hw::MttEntry{to_underlying(page) | hw::mtt_present});
    room = room.subspan(sizeof(hw::MttEntry));
    next += sizeof(hw::MttEntry);
  });
  return block;
}

Result<QueueMemory> QueueMemory::allocate(DmaMemory& memory, Translations& translations,
                                          uint64_t bytes, std::string_view purpose) {
  DmaBuffer buffer = RDMADEV_TRY(memory.allocate(bytes, purpose));
  auto pages = RDMADEV_TRY(translations.write(buffer.runs()));
  return QueueMemory{std::move(buffer), std::move(pages)};
}

}  // namespace rdmadev::mlx4
