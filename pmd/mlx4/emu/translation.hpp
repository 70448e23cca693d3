// From an offset in a buffer to host memory, through the MTT entries that the host keeps in ICM.
#pragma once

#include <atomic>

#include "pmd/mlx4/emu/capabilities.hpp"
#include "pmd/mlx4/hw/mpt.hpp"

namespace rdmadev::mlx4::emu {

using generic::DmaDirection;

inline constexpr unsigned max_page_shift = 31;

// A word that the host writes after whatever it announces.
inline uint32_t acquire_word(const std::byte* word) {
  return Be32::from_raw(__atomic_load_n(reinterpret_cast<const uint32_t*>(word), __ATOMIC_ACQUIRE));
}

struct PageList {
  uint64_t address;  // of the first entry, in ICM
  unsigned page_shift;

  // Takes an offset in the MTT table, checks that the entries lie inside it, and holds them.
  static Result<PageList> hold(const Profile& profile, const Icm& icm, Icm::Lease& lease,
                               uint64_t mtt_offset, uint64_t entries, unsigned page_shift);

  // As much of the range as is consecutive. Empty if an entry is absent or misaligned.
  std::span<std::byte> map(Icm& icm, uint64_t offset, uint64_t length,
                           DmaDirection direction) const {
    constexpr size_t entry_size = sizeof(hw::MttEntry);
    const uint64_t page_size = uint64_t{1} << page_shift;
    const auto entries = icm.page_from(address + (offset >> page_shift) * entry_size);
    const uint64_t first = entries.empty() ? 0 : load<hw::MttEntry>(entries.data()).value();
    if ((first & (page_size - 1)) != hw::mtt_present) [[unlikely]] {
      return {};
    }
    const uint64_t skipped = offset & (page_size - 1);
    uint64_t covered = page_size;
    for (size_t next = entry_size; covered < skipped + length && next < entries.size() &&
                                   load<hw::MttEntry>(&entries[next]) == first + covered;
         next += entry_size) {
      covered += page_size;
    }
    return icm.dma().span(Iova{first - hw::mtt_present + skipped},
                          std::min(length, covered - skipped), direction);
  }
};

// A queue's buffer. It keeps its last translation, so each reader of a queue has its own copy.
class QueueBuffer {
 public:
  // From the fields that every context has. Each page must be present.
  template <class Context>
  static Result<QueueBuffer> create(const Profile& profile, Icm& icm, ConstView<Context> context,
                                    uint64_t size, DmaDirection direction) {
    const uint64_t mtt_offset = uint64_t{context.get(Context::mtt_base_addr_h)} << 32 |
                                context.get(Context::mtt_base_addr_l);
    return create(profile, icm, mtt_offset,
                  hw::queue_page_shift_base + context.get(Context::log_page_size), size, direction);
  }

  // Null if the host refuses. The rest of the byte's 4 KiB page follows it.
  std::byte* at(uint64_t offset) {
    if (offset - window_start_ < window_.size() && epoch_ == icm_->epoch()) [[likely]] {
      return window_.data() + (offset - window_start_);
    }
    return translate(offset);
  }

 private:
  static Result<QueueBuffer> create(const Profile& profile, Icm& icm, uint64_t mtt_offset,
                                    unsigned page_shift, uint64_t size, DmaDirection direction);
  std::byte* translate(uint64_t offset);

  std::span<std::byte> window_;
  uint64_t window_start_ = 0;
  uint64_t epoch_ = 0;
  Icm* icm_ = nullptr;
  PageList pages_{};
  uint64_t size_ = 0;
  DmaDirection direction_{};
  Icm::Lease lease_;
};

// A queue that the card fills. An entry is 32 bytes at the end of its stride, and the top bit of
// its last byte gives it to the host by matching the lap.
class ProducerRing {
 public:
  static constexpr size_t entry_size = 32;

  ProducerRing(QueueBuffer buffer, unsigned log_size, unsigned log_stride)
      : buffer_(std::move(buffer)), log_size_(log_size), log_stride_(log_stride) {}

  uint32_t size() const { return 1U << log_size_; }
  // Marks one lap of entries, from this index on, as not yet written.
  Result<> claim_from(uint32_t first);

  bool write(uint32_t index, const std::byte* entry) {
    constexpr size_t last = entry_size - 1;
    std::byte* const slot = slot_of(index);
    if (slot == nullptr) [[unlikely]] {
      return false;
    }
    std::memcpy(slot, entry, last);
    // The host may read the entry, and the data that it announces, once it sees the owner bit.
    std::atomic_ref{slot[last]}.store(entry[last] | owner_of(index), std::memory_order_release);
    return true;
  }

 private:
  std::byte owner_of(uint32_t index) const {
    return static_cast<std::byte>(index >> log_size_ << 7);
  }
  std::byte* slot_of(uint32_t index) {
    return buffer_.at((uint64_t{(index & (size() - 1)) + 1} << log_stride_) - entry_size);
  }

  QueueBuffer buffer_;
  unsigned log_size_;
  unsigned log_stride_;
};

}  // namespace rdmadev::mlx4::emu
