// Opens a device and gives it buffers.
#include "apps/perf/device.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <cstring>

#include "apps/perf/failure.hpp"

namespace perf {

// Delegating makes the destructor run if a later step throws.
Device::Device(const std::string& spec) : Device() {
  check(rdmadev_open(spec.c_str(), &handle_));
  check(rdmadev_query(handle_, &info_));
  check(rdmadev_alloc_pd(handle_, &pd_));
}

Device::~Device() {
  if (handle_ != nullptr) {
    rdmadev_close(handle_);
  }
  for (const auto mapping : mappings_) {
    munmap(mapping.data(), mapping.size());
  }
}

void Device::close() { check(rdmadev_close(std::exchange(handle_, nullptr))); }

rdmadev_port_info Device::port() const {
  rdmadev_port_info port{.size = sizeof port};
  check(rdmadev_query_port(handle_, &port));
  return port;
}

void Device::require(rdmadev_capability capability, std::string_view feature) const {
  if ((info_.capabilities & capability) == 0) {
    fail("{} does not support {}", name(), feature);
  }
}

Region Device::allocate(size_t bytes, uint32_t access) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    fail("cannot allocate {} bytes for messages: {}", bytes, std::strerror(errno));
  }
  Region region{.start = static_cast<std::byte*>(start)};
  mappings_.emplace_back(region.start, bytes);
  madvise(start, bytes, MADV_HUGEPAGE);
  std::memset(start, 0, bytes);  // takes the page faults before the clock starts
  check(rdmadev_reg_mr(pd_, start, bytes, access | RDMADEV_ACCESS_LOCAL_WRITE, &region.mr));
  region.lkey = rdmadev_mr_lkey(region.mr);
  region.rkey = rdmadev_mr_rkey(region.mr);
  return region;
}

}  // namespace perf
