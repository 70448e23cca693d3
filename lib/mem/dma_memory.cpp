#include "lib/mem/dma_memory.hpp"

#include <rte_eal.h>
#include <rte_malloc.h>
#include <rte_memory.h>

#include <algorithm>
#include <cstring>

#include "lib/base/bits.hpp"

namespace rdmadev {
namespace {

tl::unexpected<Error> out_of_memory(uint64_t bytes, std::string_view purpose, int numa_node) {
  if (rte_eal_has_hugepages() == 0) {
    return fail(ENOMEM, "no memory for {} ({} KiB): give the EAL more with -m", purpose,
                bytes / 1024);
  }
  return fail(ENOMEM,
              "too few free hugepages{} for {} ({} KiB): reserve more, as with "
              "'dpdk-hugepages.py{} --setup 1G'",
              numa_node < 0 ? "" : fmt::format(" on NUMA node {}", numa_node), purpose,
              bytes / 1024, numa_node < 0 ? "" : fmt::format(" --node {}", numa_node));
}

// Mapping whole hugepages lets buffers share one IOMMU entry.
uint64_t granule_of(const void* memory) {
  return std::min<uint64_t>(rte_mem_virt2memseg_list(memory)->page_sz, RTE_PGSIZE_2M);
}

}  // namespace

void DmaBuffer::Free::operator()(std::byte* memory) const {
  if (!owner->leaking_) {
    rte_free(memory);
  }
}

Result<DmaBuffer> DmaMemory::allocate(uint64_t bytes, std::string_view purpose,
                                      uint64_t alignment) {
  return allocate_with(mapper_, bytes, purpose, alignment);
}

Result<DmaBuffer> DmaMemory::allocate_table(uint64_t bytes, std::string_view purpose) {
  if (bytes <= dma_page_size) {
    return allocate(bytes, purpose);
  }
  DmaBuffer table = RDMADEV_TRY(allocate_with(table_mapper_, bytes, purpose, std::bit_ceil(bytes)));
  if (table.runs().size() != 1) {
    return fail(ENOMEM, "{} needs {} KiB at consecutive device addresses", purpose, bytes / 1024);
  }
  return table;
}

Result<DmaBuffer> DmaMemory::allocate_with(DmaMapper& mapper, uint64_t bytes,
                                           std::string_view purpose, uint64_t alignment) {
  bytes = align_up(bytes, dma_page_size);
  // Without hugepages the EAL has one heap, whatever the machine's nodes.
  const int socket = rte_eal_has_hugepages() != 0 ? numa_node_ : SOCKET_ID_ANY;
  // Each aligned block leaves a free sliver of nearly a page, and the EAL lists those together with
  // blocks of exactly a page. The extra byte, which a sliver has room for, skips that long list.
  auto* memory =
      static_cast<std::byte*>(rte_zmalloc_socket("rdmadev", bytes + 1, alignment, socket));
  if (memory == nullptr) {
    return out_of_memory(bytes, purpose, numa_node_);
  }
  DmaBuffer buffer;
  buffer.memory_ = {memory, DmaBuffer::Free{this}};
  buffer.pinned_ =
      RDMADEV_TRY(mapper.pin({memory, bytes}, DmaAccess::read_write, granule_of(memory)));
  return buffer;
}

Result<DmaLinePool::Lease> DmaLinePool::take() {
  constexpr uint64_t line_size = 64;
  if (free_.empty()) {
    const DmaBuffer& page =
        pages_.emplace_back(RDMADEV_TRY(memory_.allocate(dma_page_size, "doorbell records")));
    for (uint64_t offset = 0; offset < dma_page_size; offset += line_size) {
      free_.push_back({page.data() + offset, page.iova(offset)});
    }
  }
  const Line line = free_.back();
  free_.pop_back();
  std::memset(line.data, 0, line_size);
  return Lease{line.data, Return{this, line.iova}};
}

}  // namespace rdmadev
