#include "lib/mem/dma_chunk.hpp"

#include <numaif.h>

#include <array>

#include "lib/base/bits.hpp"

namespace rdmadev {
namespace {

std::byte* map_anonymous(size_t size, int flags) {
  void* const start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);
  return start == MAP_FAILED ? nullptr : static_cast<std::byte*>(start);
}

// Faults the pages in now, so that a shortage is an error here and not a SIGBUS later.
FileMapping place_on_node(FileMapping chunk, int numa_node) {
  if (chunk == nullptr) {
    return chunk;
  }
  const size_t size = chunk.get_deleter().length;
  if (std::array<uint64_t, 16> nodes{}; numa_node >= 0) {
    nodes.at(numa_node / 64) = uint64_t{1} << (numa_node % 64);
    mbind(chunk.get(), size, MPOL_PREFERRED, nodes.data(), nodes.size() * 64, 0);
  }
  madvise(chunk.get(), size, MADV_DONTFORK);
  if (madvise(chunk.get(), size, MADV_POPULATE_WRITE) != 0) {
    chunk.reset();
  }
  return chunk;
}

}  // namespace

FileMapping map_ordinary_chunk(size_t size) {
  std::byte* const padded = map_anonymous(size + hugepage_size, MAP_PRIVATE);
  if (padded == nullptr) {
    return {};
  }
  const size_t lead = -reinterpret_cast<uintptr_t>(padded) % hugepage_size;
  if (lead != 0) {
    munmap(padded, lead);
  }
  munmap(padded + lead + size, hugepage_size - lead);
  madvise(padded + lead, size, MADV_HUGEPAGE);
  return {padded + lead, Unmap{size}};
}

FileMapping map_hugepage_chunk(size_t size, int numa_node) {
  constexpr int hugepages = MAP_SHARED | MAP_HUGETLB | log2_floor(hugepage_size) << MAP_HUGE_SHIFT;
  return place_on_node({map_anonymous(size, hugepages), Unmap{size}}, numa_node);
}

FileMapping map_device_chunk(size_t size, int numa_node) {
  FileMapping chunk = map_hugepage_chunk(size, numa_node);
  // The application's EAL may hold every hugepage. Behind an IOMMU, ordinary memory works too.
  return chunk != nullptr ? std::move(chunk) : place_on_node(map_ordinary_chunk(size), numa_node);
}

}  // namespace rdmadev
