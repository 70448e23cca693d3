#include "lib/emu/qemu/guest_memory.hpp"

#include <atomic>
#include <cstring>

#include "lib/base/bits.hpp"

namespace rdmadev::emu::qemu {

Result<> GuestMemory::add(uint64_t address, uint64_t length, const FileDescriptor& file,
                          uint64_t offset) {
  if ((address | length) % dma_page_size != 0) {
    return fail(EINVAL, "the guest's RAM at {:#x} is not made of whole pages", address);
  }
  FileMapping mapping = map_file(file, static_cast<off_t>(offset), length);
  if (!mapping) {
    return fail(errno, "cannot map {} bytes of the guest's RAM: {}", length, std::strerror(errno));
  }
  regions_.push_back({address, length, std::move(mapping)});
  return {};
}

DmaWindow GuestMemory::region_at(uint64_t address) const {
  for (const Region& region : regions_) {
    if (address - region.address < region.length) {
      return {Iova{region.address}, region.length, region.mapping.get(), true};
    }
  }
  return {};
}

uint64_t GuestMemory::read64(uint64_t address) const {
  const DmaWindow region = region_at(address);
  if (region.length == 0) {
    return 0;
  }
  auto* words = reinterpret_cast<uint64_t*>(region.memory);
  return std::atomic_ref{words[(address - to_underlying(region.start)) / 8]}.load(
      std::memory_order_acquire);
}

}  // namespace rdmadev::emu::qemu
