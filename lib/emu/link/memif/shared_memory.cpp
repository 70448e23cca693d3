#include "lib/emu/link/memif/shared_memory.hpp"

#include <fcntl.h>
#include <sys/stat.h>

namespace rdmadev::emu::memif {

Result<> SharedMemory::add_region(const AddRegion& region, const FileDescriptor& file) {
  // A mapping past the end of its file would raise SIGBUS.
  struct stat status{};
  if (region.index != regions_.size() || regions_.size() == max_regions ||
      fstat(file.get(), &status) != 0 || static_cast<uint64_t>(status.st_size) < region.size) {
    return fail(EPROTO, "region {} is not valid", regions_.size());
  }
  FileMapping mapping = map_file(file, 0, region.size);
  if (!mapping) {
    return fail(errno, "cannot map region {}: {}", regions_.size(), std::strerror(errno));
  }
  regions_.push_back(std::move(mapping));
  return {};
}

Result<> SharedMemory::add_ring(const AddRing& ring, FileDescriptor interrupt) {
  std::vector<Ring>& rings = rings_[ring.direction & to_server];
  std::byte* const start =
      ring.log_size > max_log_ring_size || ring.offset % alignof(RingHeader) != 0
          ? nullptr
          : find(ring.region, ring.offset,
                 sizeof(RingHeader) + (sizeof(Descriptor) << ring.log_size));
  if (start == nullptr || ring.index != rings.size() ||
      fcntl(interrupt.get(), F_SETFL, O_NONBLOCK) != 0) {
    return fail(EPROTO, "ring {} is not valid", rings.size());
  }
  rings.push_back({reinterpret_cast<RingHeader*>(start), static_cast<uint16_t>(1 << ring.log_size),
                   std::move(interrupt)});
  return {};
}

}  // namespace rdmadev::emu::memif
