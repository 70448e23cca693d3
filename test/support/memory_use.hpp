#pragma once

#include <malloc.h>
#include <rte_malloc.h>

#include "lib/mem/dma_memory.hpp"

namespace rdmadev::test {

// The devices' queues and tables, and what programs have taken from DPDK's heap.
inline size_t dma_bytes_in_use() {
  rte_malloc_socket_stats stats{};
  rte_malloc_get_socket_stats(0, &stats);
  return DmaMemory::bytes_in_use() + stats.heap_allocsz_bytes;
}

// Always 0 under AddressSanitizer, which looks for leaks itself.
inline size_t heap_bytes_in_use() {
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

}  // namespace rdmadev::test
