// Physical buffer lists: tables of little-endian page addresses that the device reads by DMA. A
// list that outgrows the largest table gets a second level, a directory of tables.
#pragma once

#include "lib/mem/dma_memory.hpp"
#include "lib/mem/page_list.hpp"

namespace rdmadev {

class Pbl {
 public:
  // Uses the smallest tables, from 4 KiB up to the largest, that hold the entries.
  static Result<Pbl> allocate(DmaMemory& memory, uint64_t entries, PageSize largest_table);
  static Result<Pbl> build(DmaMemory& memory, std::span<const DmaRun> runs, PageSize page_size,
                           PageSize largest_table);

  // The index counts pages, whatever the levels, and is below the number allocated.
  void set(uint64_t index, Iova page);

  Iova root() const { return two_level() ? directory_.iova() : leaves_.front().iova(); }
  bool two_level() const { return directory_.data() != nullptr; }
  PageSize table_size() const { return table_size_; }

 private:
  PageSize table_size_{};
  DmaBuffer directory_;
  std::vector<DmaBuffer> leaves_;
};

}  // namespace rdmadev
