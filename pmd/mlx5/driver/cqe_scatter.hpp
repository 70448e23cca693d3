// Scatter to CQE: the card puts a SEND of up to 32 bytes into the completion, which saves it a DMA
// write, and the driver copies the bytes to the receive's buffers.
//
// The card has then not looked at the receive's keys. So the driver checks them, and follows them
// to the memory, since the address in a receive need not be a pointer.
#pragma once

#include "lib/rdmadev/rings/payload_copy.hpp"
#include "pmd/mlx5/driver/memory_keys.hpp"
#include "pmd/mlx5/hw/cqe.hpp"

namespace rdmadev::mlx5 {

inline bool holds_payload(const hw::Cqe& cqe) {
  return (cqe.op_own & hw::cqe_inline_scatter_32) != 0;
}

inline hw::Cqe without_payload(hw::Cqe cqe) {
  cqe.op_own &= ~hw::cqe_inline_scatter_32;
  return cqe;
}

// For any list. Unless it succeeds, it writes no byte.
rdmadev_wc_status scatter_to_list(const Adapter& adapter, const rdmadev_pd* pd, const hw::Cqe& cqe,
                                  std::span<const hw::DataSegment> list);

// For the common case, a payload that fits the first element, in an ordinary region. If it returns
// false, call scatter_to_list().
[[gnu::always_inline]] inline bool scatter_to_first(const Adapter& adapter, const rdmadev_pd* pd,
                                                    const hw::Cqe& cqe,
                                                    const hw::DataSegment& first) {
  const uint32_t key = first.lkey;
  const MemoryRegion* const region = adapter.ordinary_regions.find(hw::mkey_index(key));
  const uint64_t address = first.addr;
  const uint32_t length = cqe.byte_cnt;
  if (region == nullptr || !region->lets_receive(key, pd) || length - 1 >= first.byte_count ||
      !region->holds(address, length)) [[unlikely]] {
    return false;
  }
  copy_payload(&region->memory.bytes()[address - region->address],
               reinterpret_cast<const std::byte*>(&cqe), length);
  return true;
}

}  // namespace rdmadev::mlx5
