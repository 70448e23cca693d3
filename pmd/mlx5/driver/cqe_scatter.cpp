#include "pmd/mlx5/driver/cqe_scatter.hpp"

namespace rdmadev::mlx5 {
namespace {

constexpr size_t max_scattered_bytes = sizeof(hw::Cqe) / 2;

// A fast-registration region lists pages of an ordinary one by their IOVAs. This gives the rest of
// the page that holds the offset.
std::span<std::byte> memory_of_fast_region(const Adapter& adapter, const MemoryRegion& region,
                                           uint64_t offset) {
  const MemoryRegion* const pinned =
      adapter.ordinary_regions.find(hw::mkey_index(region.pinned_key));
  if (pinned == nullptr || pinned->key.value != region.pinned_key) {
    return {};
  }
  const uint64_t position = region.address % dma_page_size + offset;
  const uint64_t entry = load<Be64>(region.list() + position / dma_page_size * sizeof(Be64));
  const uint64_t iova = align_down(entry, dma_page_size) + position % dma_page_size;
  std::byte* run_start = pinned->memory.bytes().data();
  for (const DmaRun& run : pinned->memory.view().runs()) {
    if (const uint64_t within = iova - to_underlying(run.iova); within < run.length) {
      return {run_start + within,
              std::min(run.length - within, dma_page_size - iova % dma_page_size)};
    }
    run_start += run.length;
  }
  return {};
}

std::span<std::byte> memory_at(const Adapter& adapter, const rdmadev_pd* pd, uint32_t key,
                               uint64_t address, size_t length, unsigned depth);

// An indirect region lists ranges of other keys. This gives a part of the range that holds the
// offset.
std::span<std::byte> memory_of_indirect_region(const Adapter& adapter, const MemoryRegion& region,
                                               uint64_t offset, size_t length, unsigned depth) {
  if (depth == adapter.caps[hw::CmdHcaCap::max_indirection]) {
    return {};
  }
  for (size_t index = 0; index < region.pages; ++index) {
    const auto range = load<hw::Klm>(region.list() + index * sizeof(hw::Klm));
    if (offset < range.byte_count) {
      return memory_at(adapter, region.pd, range.mkey, range.address + offset,
                       std::min(length, range.byte_count - offset), depth + 1);
    }
    offset -= range.byte_count;
  }
  return {};
}

// The first part of a range, as far as it is consecutive in this process. Empty if the key does not
// let a receive of this domain write all of the range.
std::span<std::byte> memory_at(const Adapter& adapter, const rdmadev_pd* pd, uint32_t key,
                               uint64_t address, size_t length, unsigned depth) {
  const MemoryRegion* region = adapter.ordinary_regions.find(hw::mkey_index(key));
  region = region != nullptr ? region : adapter.fast_regions.find(hw::mkey_index(key));
  if (region == nullptr || !region->lets_receive(key, pd) || !region->holds(address, length)) {
    return {};
  }
  const uint64_t offset = address - region->address;
  if (region->is_indirect) {
    return memory_of_indirect_region(adapter, *region, offset, length, depth);
  }
  const auto memory = region->is_fast() ? memory_of_fast_region(adapter, *region, offset)
                                        : region->memory.bytes().subspan(offset);
  return memory.first(std::min(length, memory.size()));
}

}  // namespace

rdmadev_wc_status scatter_to_list(const Adapter& adapter, const rdmadev_pd* pd, const hw::Cqe& cqe,
                                  std::span<const hw::DataSegment> list) {
  std::array<std::span<std::byte>, max_scattered_bytes> parts;
  auto* next_part = parts.data();
  size_t left = std::min<size_t>(cqe.byte_cnt, max_scattered_bytes);
  for (const hw::DataSegment& element : list) {
    const size_t taken = std::min<size_t>(left, element.byte_count);
    if (taken == 0) {
      break;  // The list's end is an empty element.
    }
    for (size_t done = 0; done < taken; done += next_part++->size()) {
      *next_part = memory_at(adapter, pd, element.lkey, element.addr + done, taken - done, 0);
      if (next_part->empty()) {
        return RDMADEV_WC_LOC_PROT_ERR;
      }
    }
    left -= taken;
  }
  if (left != 0) {
    return RDMADEV_WC_LOC_LEN_ERR;
  }
  const auto* payload = reinterpret_cast<const std::byte*>(&cqe);
  for (const std::span<std::byte> part : std::span{parts.data(), next_part}) {
    copy_payload(part.data(), payload, part.size());
    payload += part.size();
  }
  return RDMADEV_WC_SUCCESS;
}

}  // namespace rdmadev::mlx5
