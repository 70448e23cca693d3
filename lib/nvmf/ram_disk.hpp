// The contents of a RAM namespace. Any thread may use it, and sees each block whole.
//
// The device never reaches this memory. An RDMA READ that fails leaves its destination undefined,
// and an RDMA WRITE would send a block while another command changes it.
#pragma once

#include <algorithm>
#include <array>
#include <mutex>

#include "lib/nvmf/memory.hpp"
#include "lib/nvmf/protocol.hpp"

namespace nvmf {

class RamDisk {
 public:
  explicit RamDisk(size_t size) : memory_(size) {}

  void read(uint64_t offset, std::byte* to, size_t length) {
    for_each_page(offset, length, [&](std::byte* blocks, size_t done, size_t size) {
      std::memcpy(to + done, blocks, size);
    });
  }

  void write(uint64_t offset, const std::byte* from, size_t length) {
    for_each_page(offset, length, [&](std::byte* blocks, size_t done, size_t size) {
      std::memcpy(blocks, from + done, size);
    });
  }

  void zero(uint64_t offset, size_t length) {
    for_each_page(offset, length,
                  [](std::byte* blocks, size_t, size_t size) { std::memset(blocks, 0, size); });
  }

  // For a caller that knows that no command is running.
  std::span<const std::byte> bytes() const { return memory_.bytes(); }

 private:
  struct alignas(64) PageLock {
    std::mutex mutex;
  };

  // No block crosses a page boundary, so locking a page at a time keeps blocks whole.
  template <class Access>
  void for_each_page(uint64_t offset, size_t length, Access access) {
    for (size_t done = 0; done < length;) {
      const uint64_t at = offset + done;
      const size_t size = std::min<size_t>(length - done, page_size - at % page_size);
      const std::lock_guard lock{locks_[at / page_size % locks_.size()].mutex};
      access(&memory_.bytes()[at], done, size);
      done += size;
    }
  }

  Mapping memory_;
  std::array<PageLock, 64> locks_;
};

}  // namespace nvmf
