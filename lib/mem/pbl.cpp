#include "lib/mem/pbl.hpp"

#include "lib/base/endian.hpp"

namespace rdmadev {
namespace {

constexpr uint64_t entries_in(PageSize table) { return table.bytes() / sizeof(Iova); }

void store_entry(const DmaBuffer& table, uint64_t index, Iova address) {
  store(table.data() + index * sizeof(Iova), address);
}

}  // namespace

Result<Pbl> Pbl::allocate(DmaMemory& memory, uint64_t entries, PageSize largest_table) {
  const uint64_t limit = entries_in(largest_table) * entries_in(largest_table);
  if (entries == 0 || entries > limit) {
    return fail(EINVAL, "a page list holds 1 to {} pages, not {}", limit, entries);
  }
  const bool two_level = entries > entries_in(largest_table);
  PageSize size = page_4k;
  while (entries_in(size) * (two_level ? entries_in(size) : 1) < entries) {
    ++size.shift;
  }

  Pbl pbl;
  pbl.table_size_ = size;
  if (two_level) {
    pbl.directory_ = RDMADEV_TRY(memory.allocate_table(size.bytes(), "a page list"));
  }
  for (uint64_t leaf = 0; leaf < divide_up(entries, entries_in(size)); ++leaf) {
    pbl.leaves_.push_back(RDMADEV_TRY(memory.allocate_table(size.bytes(), "a page list")));
    if (two_level) {
      store_entry(pbl.directory_, leaf, pbl.leaves_.back().iova());
    }
  }
  return pbl;
}

Result<Pbl> Pbl::build(DmaMemory& memory, std::span<const DmaRun> runs, PageSize page_size,
                       PageSize largest_table) {
  Pbl pbl = RDMADEV_TRY(allocate(memory, count_pages(runs, page_size), largest_table));
  uint64_t index = 0;
  for_each_page(runs, page_size, [&](Iova page) { pbl.set(index++, page); });
  return pbl;
}

void Pbl::set(uint64_t index, Iova page) {
  store_entry(leaves_[index / entries_in(table_size_)], index % entries_in(table_size_), page);
}

}  // namespace rdmadev
