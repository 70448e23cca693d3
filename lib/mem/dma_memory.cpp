#include "lib/mem/dma_memory.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "lib/base/bits.hpp"

namespace rdmadev {
namespace {

// Chunks grow with the total, up to this size, so that little is lost at their ends. A larger
// buffer gets a chunk of its own.
constexpr uint64_t largest_shared_chunk = uint64_t{32} << 20;

std::atomic<uint64_t> buffer_bytes = 0;

}  // namespace

void DmaBuffer::Free::operator()(std::byte* memory) const {
  owner->free(reinterpret_cast<uintptr_t>(memory), size);
}

DmaMemory::~DmaMemory() {
  for (auto& [address, chunk] : chunks_) {
    if (leaking_) {
      std::ignore = chunk.memory.release();
    }
  }
}

uint64_t DmaMemory::bytes_in_use() { return buffer_bytes; }

Result<DmaBuffer> DmaMemory::allocate(uint64_t bytes, std::string_view purpose) {
  return allocate_aligned(bytes, dma_page_size, &DmaSpace::map, purpose);
}

Result<DmaBuffer> DmaMemory::allocate_table(uint64_t bytes, std::string_view purpose) {
  if (bytes <= dma_page_size) {
    return allocate(bytes, purpose);
  }
  DmaBuffer table =
      RDMADEV_TRY(allocate_aligned(bytes, std::bit_ceil(bytes), &DmaSpace::map_whole, purpose));
  if (table.runs().size() != 1) {
    return fail(ENOMEM, "{} needs {} KiB at consecutive device addresses", purpose, bytes / 1024);
  }
  return table;
}

Result<DmaBuffer> DmaMemory::allocate_aligned(uint64_t bytes, uint64_t alignment,
                                              PinnedRange::Map map, std::string_view purpose) {
  bytes = align_up(std::max<uint64_t>(bytes, 1), dma_page_size);
  std::optional<uint64_t> address = ranges_.allocate(bytes, alignment);
  if (!address) {
    RDMADEV_TRY(add_chunk(bytes + alignment - dma_page_size, purpose));
    address = ranges_.allocate(bytes, alignment);
  }
  const auto entry = chunk_at(*address);
  if (spare_ == entry) {
    spare_.reset();
  }
  Chunk& chunk = entry->second;
  ++chunk.buffers;
  buffer_bytes += bytes;

  const std::span memory{reinterpret_cast<std::byte*>(*address), bytes};
  DmaBuffer buffer;
  buffer.memory_ = {memory.data(), DmaBuffer::Free{this, bytes}};
  std::memset(memory.data(), 0, bytes);
  buffer.pinned_ = space_.is_hardware()
                       ? chunk.pinned.part(memory)
                       : RDMADEV_TRY(PinnedRange::pin(space_, memory, DmaAccess::read_write, map));
  return buffer;
}

// The new chunk is the spare one until a buffer is cut from it.
Result<> DmaMemory::add_chunk(uint64_t wanted_bytes, std::string_view purpose) {
  if (spare_) {
    remove_chunk(*std::exchange(spare_, std::nullopt));
  }
  const uint64_t size = align_up(
      std::max(wanted_bytes, std::min(chunk_bytes_ / 8, largest_shared_chunk)), hugepage_size);
  Chunk chunk{space_.takes_only_hugepages() ? map_hugepage_chunk(size, numa_node_)
              : space_.is_hardware()        ? map_device_chunk(size, numa_node_)
                                            : map_ordinary_chunk(size)};
  if (chunk.memory == nullptr && space_.takes_only_hugepages()) {
    return fail(ENOMEM,
                "too few hugepages of 2 MiB are free for {} ({} KiB), and a card behind no IOMMU "
                "is given no other memory; reserve more with dpdk-hugepages.py",
                purpose, wanted_bytes / 1024);
  }
  if (chunk.memory == nullptr) {
    return fail(ENOMEM, "the machine has no memory left for {} ({} KiB)", purpose,
                wanted_bytes / 1024);
  }
  if (space_.is_hardware()) {
    chunk.pinned =
        RDMADEV_TRY(PinnedRange::pin(space_, {chunk.memory.get(), size}, DmaAccess::read_write));
  }
  // Allocate the map's node first, so that std::bad_alloc leaves nothing to undo.
  const auto address = reinterpret_cast<uintptr_t>(chunk.memory.get());
  Chunks added;
  added.emplace(address, std::move(chunk));
  ranges_.add_arena(address, size);
  spare_ = chunks_.insert(added.extract(address)).position;
  chunk_bytes_ += size;
  return {};
}

void DmaMemory::remove_chunk(Chunks::iterator chunk) {
  ranges_.remove_arena(chunk->first);
  chunk_bytes_ -= chunk->second.size();
  chunks_.erase(chunk);
}

void DmaMemory::free(uint64_t address, uint64_t size) {
  if (leaking_) {
    return;
  }
  buffer_bytes -= size;
  ranges_.release(address);
  const auto chunk = chunk_at(address);
  if (--chunk->second.buffers != 0) {
    return;
  }
  if (chunk->second.size() > largest_shared_chunk) {
    remove_chunk(chunk);
  } else if (const auto old_spare = std::exchange(spare_, chunk)) {
    remove_chunk(*old_spare);
  }
}

Result<DmaLinePool::Lease> DmaLinePool::take() {
  constexpr uint64_t line_size = 64;
  if (free_.empty()) {
    // With room for every line, returning one never allocates.
    free_.reserve(std::bit_ceil((pages_.size() + 1) * (dma_page_size / line_size)));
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
