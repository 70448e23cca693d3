// Stores to the part of a BAR that PciFunction::combine_writes() has been given.
#pragma once

#include <rte_atomic.h>

#include "lib/base/endian.hpp"
#include "lib/base/vector.hpp"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

namespace rdmadev {

// What the processor combines into one write on the bus.
inline constexpr size_t combined_line_size = 64;

// Combined stores may pass earlier stores to memory, and may linger in the processor. So they need
// this fence both before and after them.
inline void fence_combined_stores() {
#ifdef __aarch64__
  // As rdma-core's mmio_flush_writes(). rte_wmb() would order the stores, but not push them out.
  asm volatile("dsb st" ::: "memory");
#else
  rte_wmb();
#endif
}

// Not memcpy(), which may store a byte twice, or out of order. `more_bits` are set in the first 16
// bytes of the copy.
[[gnu::always_inline]] inline void store_combined_line(volatile std::byte* to,
                                                       const std::byte* from,
                                                       Vector32 more_bits = Vector32{}) {
#ifdef __aarch64__
  // One instruction, as in rdma-core: Arm cores seldom combine stores that have loads between them.
  uint32x4x4_t line = vld1q_u32_x4(reinterpret_cast<const uint32_t*>(from));
  line.val[0] |= more_bits;
  vst1q_u32_x4(reinterpret_cast<uint32_t*>(const_cast<std::byte*>(to)), line);
  rte_compiler_barrier();
#else
  auto* const line = reinterpret_cast<volatile Vector32*>(to);
  line[0] = load<Vector32>(from) | more_bits;
#pragma GCC unroll 3
  for (size_t index = 1; index < combined_line_size / sizeof(Vector32); ++index) {
    line[index] = load<Vector32>(from + index * sizeof(Vector32));
  }
#endif
}

}  // namespace rdmadev
