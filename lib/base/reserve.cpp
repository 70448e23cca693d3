#include "lib/base/reserve.hpp"

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <memory_resource>
#include <mutex>

namespace rdmadev::reserve {
namespace {

constexpr size_t largest_block = size_t{64} << 10;

// Its pages are not resident until they are first needed.
std::array<std::byte, size_t{8} << 20> arena;
std::atomic<size_t> bytes_in_use = 0;
std::mutex pool_mutex;

std::pmr::memory_resource& pool() {
  struct Pool {
    std::pmr::monotonic_buffer_resource source{arena.data(), arena.size(),
                                               std::pmr::null_memory_resource()};
    std::pmr::unsynchronized_pool_resource blocks{
        {.max_blocks_per_chunk = 8, .largest_required_pool_block = largest_block}, &source};
  };
  // Never destroyed, so that a device may be closed while the program exits.
  alignas(Pool) static std::array<std::byte, sizeof(Pool)> storage;
  static Pool* const instance = new (storage.data()) Pool;
  return instance->blocks;
}

// A pool aligns a block only as far as the size of its class does.
size_t aligned_size(size_t size) {
  return std::max(std::bit_ceil(size), alignof(std::max_align_t));
}

}  // namespace

void* allocate(size_t size) {
  try {
    return ::operator new(size);
  } catch (const std::bad_alloc&) {
    if (size > largest_block) {
      throw;
    }
  }
  const std::scoped_lock lock{pool_mutex};
  void* const block = pool().allocate(aligned_size(size));
  bytes_in_use += aligned_size(size);
  return block;
}

void deallocate(void* block, size_t size) noexcept {
  if (reinterpret_cast<uintptr_t>(block) - reinterpret_cast<uintptr_t>(arena.data()) >=
      arena.size()) {
    ::operator delete(block);
    return;
  }
  const std::scoped_lock lock{pool_mutex};
  pool().deallocate(block, aligned_size(size));
  bytes_in_use -= aligned_size(size);
}

bool is_low() { return bytes_in_use.load(std::memory_order_relaxed) > arena.size() / 8; }

}  // namespace rdmadev::reserve
