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
#include "lib/nvmf/memory.hpp"
#include "lib/nvmf/protocol.hpp"

namespace nvmf {

class BufferPools {
 public:
  static constexpr std::array<uint32_t, 3> buffer_sizes{page_size, 128 << 10, max_transfer};
  using Counts = std::array<unsigned, buffer_sizes.size()>;

  struct Sizes {
    Counts pooled;
    std::vector<uint32_t> reserved;  // for each share, the size of its own buffer

    size_t pooled_bytes() const;
    size_t reserved_bytes() const;
    size_t buffers() const;
  };

  struct Lease {
    std::byte* data;  // null if the command must wait
    uint32_t key;
    uint32_t share;
    uint8_t pool;
  };

  BufferPools(rdmadev_pd* pd, const Sizes& sizes);

  // The size of the pooled buffer that holds this many bytes.
  static uint32_t size_for(uint32_t length) { return buffer_sizes[pool_for(length)]; }

  Lease take(uint32_t share, uint32_t length);
  void give_back(const Lease& lease);

 private:
  struct Share {
    std::span<std::byte> reserve;
    bool is_reserve_taken = false;
    Counts held{};
  };

  static uint8_t pool_for(uint32_t length) {
    return length <= buffer_sizes[0] ? 0 : length <= buffer_sizes[1] ? 1 : 2;
  }

  Buffer pooled_;
  // These grow with the configuration, so they do not come from the EAL's fixed memory.
  Mapping reserved_;
  rdmadev::Mr reserved_region_;
  uint32_t reserved_key_;
  std::array<std::vector<std::byte*>, buffer_sizes.size()> free_;
  std::vector<Share> shares_;
};

}  // namespace nvmf
