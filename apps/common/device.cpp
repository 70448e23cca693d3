#include "apps/common/device.hpp"

#include <unistd.h>

#include <cstring>

#include "apps/common/memory.hpp"

namespace app {

std::array<std::string, 2> cabled_pair(std::string_view spec) {
  const auto end = [&](int host) {
    return spec.find("link=ib") != std::string_view::npos
               ? fmt::format("{},cable=pair", spec)
               : fmt::format("{},cable=pair,ip=192.0.2.{}/24", spec, host);
  };
  return {end(1), end(2)};
}

bool allows_no_iommu(const std::string& spec) {
  std::string keys = spec + ",";
  std::erase_if(keys, [](unsigned char letter) { return std::isspace(letter) != 0; });
  return keys.find(",noiommu=1,") != std::string::npos;
}

// Delegating makes the destructor run if a later step throws.
Device::Device(const std::string& spec) : Device() {
  check(rdmadev_open(spec.c_str(), &handle_));
  if (allows_no_iommu(spec)) {
    Memory::use_hugepages();
  }
  check(rdmadev_query(handle_, &info_));
  check(rdmadev_alloc_pd(handle_, &pd_));
}

Device::~Device() {
  if (handle_ != nullptr) {
    rdmadev_close(handle_);
  }
}

void Device::close() { check(rdmadev_close(std::exchange(handle_, nullptr))); }

rdmadev_gid Device::gid(uint32_t index) const {
  rdmadev_gid gid{};
  check(rdmadev_query_gid(handle_, index, &gid));
  return gid;
}

rdmadev_path Device::path() const {
  const rdmadev_port_info own = port();
  rdmadev_path path{.dlid = own.lid};
  if (own.link_layer == RDMADEV_LINK_LAYER_ETHERNET) {
    path.dgid = gid();
    std::memcpy(path.dmac, own.mac, sizeof path.dmac);
  } else if (subnet().grh_required != 0) {
    path.dgid = gid();
  }
  return path;
}

void Device::await_link(std::chrono::seconds patience) const {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (port().state != RDMADEV_PORT_ACTIVE) {
    if (std::chrono::steady_clock::now() > deadline) {
      fail("the link of {} is still down after {} s; check the cable and its other end", info_.name,
           patience.count());
    }
    rdmadev_progress(handle_);
    usleep(1000);
  }
}

void Device::require(rdmadev_capability capability, std::string_view feature) const {
  if ((info_.capabilities & capability) == 0) {
    fail("{} does not support {}", info_.name, feature);
  }
}

}  // namespace app
