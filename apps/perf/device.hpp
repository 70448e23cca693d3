// An RDMA device, as what a test runs on.
#pragma once

#include "apps/common/device.hpp"
#include "apps/perf/side.hpp"

namespace perf {

using app::Region;

class Device final : public Adapter, public app::Device {
 public:
  using app::Device::Device;

  std::string name() const override { return info().name; }
  bool link_is_up() override { return port().state == RDMADEV_PORT_ACTIVE; }
  uint32_t largest_mtu() override { return port().active_mtu; }
  void progress() override { rdmadev_progress(handle()); }
  void close() override { app::Device::close(); }

  // Gives a path the traffic class and the priority that the connection manager would.
  void mark(rdmadev_path& path, uint8_t type_of_service) const {
    path.traffic_class = type_of_service;
    if (port().link_layer == RDMADEV_LINK_LAYER_ETHERNET) {
      path.sl = ethernet().dscp_priority[type_of_service >> 2];
    }
  }
};

}  // namespace perf
