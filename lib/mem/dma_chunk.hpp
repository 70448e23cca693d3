// The blocks of memory that DMA buffers are cut from.
#pragma once

#include "lib/base/file_descriptor.hpp"

namespace rdmadev {

inline constexpr size_t hugepage_size = size_t{2} << 20;

// Each gives zeroed memory, aligned to hugepage_size, or null. The size is a multiple of that.
//
// They ask the kernel and not DPDK's heap. That heap runs the application's callbacks when it
// grows, under its own lock, and those may register memory. It also may not exist.

// Ordinary memory, which the kernel may back with transparent hugepages.
FileMapping map_ordinary_chunk(size_t size);

// Reserved hugepages. It prefers the NUMA node, if that is not -1. A forked child does not inherit
// it.
FileMapping map_hugepage_chunk(size_t size, int numa_node);

// For a device behind an IOMMU: the same while any are free, and ordinary memory after that.
FileMapping map_device_chunk(size_t size, int numa_node);

}  // namespace rdmadev
