// A ring that the card fills with completions or events.
#pragma once

#include <rte_atomic.h>

#include "lib/rdmadev/rings/shared_words.hpp"
#include "pmd/mlx4/hw/cq.hpp"

namespace rdmadev::mlx4 {

// An entry is the last 32 bytes of its stride, and the top bit of its last byte is the owner's. A
// counter runs on past the end, and its next bit is the one that the card writes there.
template <class Entry>
class EntryRing {
 public:
  EntryRing() = default;
  EntryRing(std::byte* memory, uint32_t size, unsigned log_stride)
      : first_(memory + (size_t{1} << log_stride) - sizeof(Entry)),
        size_(size),
        log_stride_(log_stride) {
    std::memset(memory, hw::cqe_initial_byte, size_t{size} << log_stride);
  }

  uint32_t size() const { return size_; }
  Entry& at(uint32_t counter) const {
    return *reinterpret_cast<Entry*>(first_ + (size_t{counter & (size_ - 1)} << log_stride_));
  }

  // The entry, if the device has written it.
  const Entry* written(uint32_t counter) const {
    Entry* const entry = &at(counter);
    if (entry == nullptr) {
      __builtin_unreachable();  // which spares the caller a second test
    }
    const uint8_t last = read_owner_byte(*last_byte(*entry));
    if (((last & hw::cqe_owner) != 0) != ((counter & size_) != 0)) {
      return nullptr;
    }
    // The rest of the entry must not be read before its owner.
    rte_io_rmb();
    return entry;
  }

  // Stores an entry as the device would have.
  void put(uint32_t counter, Entry entry) const {
    *last_byte(entry) =
        (*last_byte(entry) & ~hw::cqe_owner) | ((counter & size_) != 0 ? hw::cqe_owner : 0);
    at(counter) = entry;
  }

 private:
  static uint8_t* last_byte(Entry& entry) { return reinterpret_cast<uint8_t*>(&entry + 1) - 1; }

  std::byte* first_ = nullptr;
  uint32_t size_ = 0;
  unsigned log_stride_ = 0;
};

}  // namespace rdmadev::mlx4
