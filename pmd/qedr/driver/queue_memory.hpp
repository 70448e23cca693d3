// A ring's memory, and the list of its pages that the firmware follows.
#pragma once

#include "lib/mem/pbl.hpp"
#include "pmd/qedr/hw/layout.hpp"

namespace rdmadev::qedr {

inline constexpr PageSize largest_table{16};
// The firmware takes the list's next entry after this much of a ring, whatever the host's pages.
inline constexpr PageSize ring_page{hw::ring_page_shift};
// A ring's list has one level.
inline constexpr uint64_t max_ring_bytes = largest_table.bytes() / sizeof(Iova) * ring_page.bytes();

class QueueMemory {
 public:
  static Result<QueueMemory> allocate(DmaMemory& memory, uint64_t bytes, std::string_view purpose) {
    QueueMemory queue;
    queue.own_ = RDMADEV_TRY(memory.allocate(bytes, purpose));
    RDMADEV_TRY(queue.list(memory, {queue.own_.data(), queue.own_.size()}, queue.own_.runs()));
    return queue;
  }

  // The caller's memory, in whole pages.
  static Result<QueueMemory> borrow(DmaMemory& memory, std::span<std::byte> pages) {
    QueueMemory queue;
    queue.borrowed_ = RDMADEV_TRY(memory.pin(pages, DmaAccess::read_write));
    RDMADEV_TRY(queue.list(memory, pages, queue.borrowed_.view().runs()));
    return queue;
  }

  std::byte* data() const { return bytes_.data(); }
  uint64_t size() const { return bytes_.size(); }
  uint32_t pages() const { return size() / ring_page.bytes(); }
  Iova page_list() const { return list_.root(); }

 private:
  Result<> list(DmaMemory& memory, std::span<std::byte> bytes, std::span<const DmaRun> runs) {
    bytes_ = bytes;
    list_ = RDMADEV_TRY(Pbl::build(memory, runs, ring_page, largest_table));
    return {};
  }

  DmaBuffer own_;
  PinnedRange borrowed_;
  std::span<std::byte> bytes_;
  Pbl list_;
};

}  // namespace rdmadev::qedr
