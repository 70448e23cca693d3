// A ring that the card fills with completions or events.
#pragma once

#include "lib/rdmadev/rings/polled_queue.hpp"
#include "pmd/mlx4/hw/cq.hpp"

namespace rdmadev::mlx4 {

// An entry is the last 32 bytes of its stride, and the top bit of its last byte is the owner's. A
// counter runs on past the end, and its next bit is the one that the card writes there.
template <class Format>
class EntryRing {
 public:
  using Entry = Format;
  static constexpr uint8_t owner_bit = hw::cqe_owner;

  EntryRing() = default;
  EntryRing(std::byte* memory, uint32_t size, unsigned log_stride)
      : first_(memory + (size_t{1} << log_stride) - sizeof(Entry)),
        stride_(size_t{1} << log_stride),
        size_(size) {
    std::memset(memory, hw::cqe_initial_byte, size_t{size} << log_stride);
  }

  uint32_t size() const { return size_; }
  size_t stride() const { return stride_; }
  Entry& at(uint32_t counter) const {
    return *reinterpret_cast<Entry*>(first_ + (counter & (size_ - 1)) * stride_);
  }
  uint8_t owner_at(uint32_t counter) const { return (counter & size_) != 0 ? owner_bit : 0; }
  static const uint8_t& owner_byte(const Entry& entry) {
    return reinterpret_cast<const uint8_t*>(&entry)[sizeof entry - 1];
  }

  // The entry, if the device has written it.
  const Entry* written(uint32_t counter) const { return owned_entry(*this, counter); }

 private:
  std::byte* first_ = nullptr;
  size_t stride_ = 0;
  uint32_t size_ = 0;
};

}  // namespace rdmadev::mlx4
