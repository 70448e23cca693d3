// The contents of a RAM namespace. Any thread may use it, and sees each block whole.
//
// The device never writes this memory, since an RDMA READ that fails leaves its destination
// undefined. It may send from pages that are pinned, which then do not change. Nor does a write
// wait for them, as their host may be dead: it goes to a shadow of the page. Reads copy from the
// shadow, until the last pin goes and the shadow is copied back.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>

#include "lib/nvmf/memory.hpp"
#include "lib/nvmf/protocol.hpp"

namespace nvmf {

class RamDisk {
 public:
  explicit RamDisk(size_t size);

  void read(uint64_t offset, std::byte* to, size_t length);
  // These fail only if the heap has no room for a shadow. Each block is then old or new.
  [[nodiscard]] bool write(uint64_t offset, const std::byte* from, size_t length);
  [[nodiscard]] bool zero(uint64_t offset, size_t length) { return write(offset, nullptr, length); }

  // Gives the bytes in place, or null if some are being changed and so must be read().
  std::byte* pin(uint64_t offset, size_t length);
  void unpin(const std::byte* start, size_t length);

  // For registering. A page that has a shadow is out of date here.
  std::span<std::byte> bytes() const { return memory_.bytes(); }

 private:
  // A page's state is its number of pins, and this bit while it is being written or has a shadow.
  // It then takes no new pin.
  static constexpr uint32_t changing = 1U << 31;

  // No block crosses a page boundary, so locking a page at a time keeps blocks whole.
  struct alignas(64) Stripe {
    std::mutex mutex;
    std::map<uint64_t, std::array<std::byte, page_size>> shadows;  // by page
  };

  Stripe& stripe_of(uint64_t page) { return stripes_[page % stripes_.size()]; }
  std::byte* home_of(uint64_t page) const { return &memory_.bytes()[page * page_size]; }
  std::byte* begin_change(uint64_t page);
  bool pin_page(uint64_t page);
  void unpin_pages(uint64_t first, uint64_t end);

  Mapping memory_;
  Mapping state_memory_;
  std::atomic<uint32_t>* states_;  // by page
  std::array<Stripe, 64> stripes_;
};

}  // namespace nvmf
