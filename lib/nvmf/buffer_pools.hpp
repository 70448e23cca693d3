// One thread's data buffers, shared out so that no namespace can starve another.
//
// Each running command holds exactly one buffer, charged to a share: that of its namespace, or of
// its subsystem if it names none. A share may take from a common pool only while it holds fewer
// buffers than the pool has left. It also has one buffer of its own, and so makes progress even
// if stalled disks have emptied the pools.
#pragma once

#include <array>
#include <vector>

#include "lib/nvmf/buffer.hpp"
#include "lib/nvmf/protocol.hpp"

namespace nvmf {

class BufferPools {
 public:
  static constexpr std::array<uint32_t, 3> buffer_sizes{page_size, 128 << 10, max_transfer};
  using Counts = std::array<unsigned, buffer_sizes.size()>;

  // The CQ has a fixed size, and so the number of running commands needs a bound.
  static constexpr unsigned max_reserves_taken = 1024;

  struct Share {
    std::span<std::byte> reserve;
    uint32_t reserve_key = 0;
    bool is_reserve_taken = false;
    Counts held{};
  };

  struct Lease {
    std::byte* data;  // null if the command must wait
    Share* share;
    uint32_t key;
    uint8_t pool;
  };

  BufferPools(rdmadev_pd* pd, const Counts& counts);

  static size_t bytes_of(const Counts& counts);
  static size_t most_leases(const Counts& counts);
  // The size of the pooled buffer that holds this many bytes.
  static uint32_t size_for(uint32_t length) { return buffer_sizes[pool_for(length)]; }

  Lease take(Share& share, uint32_t length);
  void give_back(const Lease& lease);

 private:
  static uint8_t pool_for(uint32_t length) {
    return length <= buffer_sizes[0] ? 0 : length <= buffer_sizes[1] ? 1 : 2;
  }

  Buffer pooled_;
  std::array<std::vector<std::byte*>, buffer_sizes.size()> free_;
  unsigned reserves_taken_ = 0;
};

}  // namespace nvmf
