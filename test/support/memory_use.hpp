#pragma once

#include <malloc.h>
#include <rte_malloc.h>

namespace rdmadev::test {

inline size_t eal_bytes_in_use() {
  rte_malloc_socket_stats stats{};
  rte_malloc_get_socket_stats(0, &stats);
  return stats.heap_allocsz_bytes;
}

// Always 0 under AddressSanitizer, which looks for leaks itself.
inline size_t heap_bytes_in_use() {
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

}  // namespace rdmadev::test
