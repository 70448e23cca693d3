// A queue's buffer, as the card reaches it through the queue's page list.
#pragma once

#include <span>
#include <vector>

#include "lib/emu/pci_model.hpp"
#include "pmd/mlx5/emu/refusal.hpp"

namespace rdmadev::mlx5::emu {

using rdmadev::emu::PciHost;

// A queue's buffer as its context gives it.
struct QueueShape {
  uint64_t size;
  uint32_t log_page_size;  // relative to 4 KiB
  uint32_t page_offset;    // in 64ths of a page
};

class QueueMemory {
 public:
  // Refuses a list that is too short for the queue, or whose pages are not aligned to their size.
  static Outcome<QueueMemory> create(PciHost& host, QueueShape shape,
                                     std::span<const std::byte> page_list);

  // The byte at an offset below the queue's size, or null if the host refuses the access. The rest
  // of its 4 KiB page follows it, so an aligned 64-byte entry is always whole.
  const std::byte* readable(uint64_t offset) { return locate(offset, false); }
  std::byte* writable(uint64_t offset) { return locate(offset, true); }

  uint64_t size() const { return size_; }
  std::span<const Iova> pages() const { return pages_; }

 private:
  QueueMemory() = default;

  std::byte* locate(uint64_t offset, bool write) {
    if (offset - piece_.offset >= piece_.length || piece_.epoch != host_->dma_epoch())
        [[unlikely]] {
      if (!find_piece(offset)) {
        return nullptr;
      }
    }
    return piece_.writable || !write ? piece_.memory + (offset - piece_.offset) : nullptr;
  }
  bool find_piece(uint64_t offset);

  // The part of one of the queue's pages that was used last, and where it lies here.
  struct Piece {
    uint64_t offset = 0;
    uint64_t length = 0;
    std::byte* memory = nullptr;
    uint64_t epoch = 0;
    bool writable = false;
  };

  PciHost* host_ = nullptr;
  std::vector<Iova> pages_;
  uint64_t size_ = 0;
  uint64_t start_ = 0;
  unsigned page_shift_ = 0;
  rdmadev::emu::DmaWindow window_;  // that the piece lies in
  Piece piece_;
};

}  // namespace rdmadev::mlx5::emu
