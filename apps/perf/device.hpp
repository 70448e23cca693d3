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
};

}  // namespace perf
