// Asks early for the cache lines of a ring, which the other end's core has used last. A core
// waits for one line after another if it only stores to them, or follows a chain of headers.
#pragma once

#include <cstddef>

namespace rdmadev::emu {

inline constexpr size_t cache_line_size = 64;

inline void prefetch_to_read(const void* start, size_t size) {
  for (size_t offset = 0; offset < size; offset += cache_line_size) {
    __builtin_prefetch(static_cast<const std::byte*>(start) + offset);
  }
}

inline void prefetch_to_write(const void* start, size_t size) {
  for (size_t offset = 0; offset < size; offset += cache_line_size) {
    const std::byte* const line = static_cast<const std::byte*>(start) + offset;
#ifdef __x86_64__
    // The builtin would only read, unless the whole program were built with -mprfchw.
    asm volatile("prefetchw (%0)" : : "r"(line));
#else
    __builtin_prefetch(line, 1);
#endif
  }
}

}  // namespace rdmadev::emu
