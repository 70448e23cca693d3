#include "pmd/mlx4/driver/icm.hpp"

#include "pmd/mlx4/hw/icm.hpp"
#include "pmd/mlx4/hw/mpt.hpp"

namespace rdmadev::mlx4 {
namespace {

// The card writes some entries itself, so no two blocks share a cache line.
constexpr unsigned smallest_order = 3;

}  // namespace

Result<> lend_memory(Firmware& firmware, hw::Opcode opcode, const DmaBuffer& memory,
                     uint64_t address) {
  using hw::MapEntry;
  Command command{opcode};
  uint64_t done = 0;
  for (const DmaRun& run : memory.runs()) {
    for (uint64_t iova = to_underlying(run.iova), end = iova + run.length; iova != end;) {
      const uint64_t size = std::min(std::bit_floor(end - iova),
                                     uint64_t{1} << std::min(std::countr_zero(iova | done), 31));
      Record<MapEntry> entry;
      entry.view()
          .set(MapEntry::virt, opcode == hw::Opcode::map_icm ? address + done : 0)
          .set(MapEntry::iova_h, iova >> 32)
          .set(MapEntry::iova_l, iova >> hw::icm_page_shift)
          .set(MapEntry::log_size, log2_floor(size) - hw::icm_page_shift);
      std::ranges::copy(entry.view().bytes(), std::back_inserter(command.input));
      iova += size;
      done += size;
      if (++command.modifier == hw::max_map_entries || done == memory.size()) {
        RDMADEV_TRY(firmware.execute(std::exchange(command, {opcode})));
      }
    }
  }
  return {};
}

Result<> Icm::provide(const IcmTable& table, uint64_t first, uint64_t count) {
  // So a chunk takes one command, and is mapped whole or not at all.
  static_assert(chunk_size / hw::icm_page_size <= hw::max_map_entries);
  for (uint64_t start = align_down(table.address(first), chunk_size);
       start < table.address(first + count); start += chunk_size) {
    if (!chunks_.contains(start)) {
      DmaBuffer chunk = RDMADEV_TRY(memory_.allocate(chunk_size, "the card's tables"));
      RDMADEV_TRY(lend_memory(firmware_, hw::Opcode::map_icm, chunk, start));
      chunks_[start] = std::move(chunk);
    }
  }
  return {};
}

std::span<std::byte> Icm::from(uint64_t address) const {
  return std::span{chunks_.at(align_down(address, chunk_size)).data(), chunk_size}.subspan(
      address % chunk_size);
}

Result<> Icm::unmap_all() {
  for (; !chunks_.empty(); chunks_.erase(chunks_.begin())) {
    RDMADEV_TRY(firmware_.execute({.opcode = hw::Opcode::unmap_icm,
                                   .modifier = chunk_size / hw::icm_page_size,
                                   .parameter = chunks_.begin()->first,
                                   .releases = true}));
  }
  return {};
}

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
