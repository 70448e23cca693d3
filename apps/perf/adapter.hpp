// What a test runs on.
#pragma once

#include "apps/perf/options.hpp"
#include "apps/traffic/side.hpp"

namespace perf {

// An RDMA device, or a bare port.
class Adapter {
 public:
  virtual ~Adapter() = default;

  // Null for a bare port.
  virtual const app::Device* device() const { return nullptr; }
  virtual std::string name() const = 0;
  virtual bool link_is_up() = 0;
  virtual uint32_t largest_mtu() = 0;
  // Background work, for a thread that is not polling.
  virtual void progress() = 0;
  // Unlike the destructor, reports a failure.
  virtual void close() = 0;
};

class Device final : public Adapter, public app::Device {
 public:
  using app::Device::Device;

  const app::Device* device() const override { return this; }
  std::string name() const override { return info().name; }
  bool link_is_up() override { return port().state == RDMADEV_PORT_ACTIVE; }
  uint32_t largest_mtu() override { return port().active_mtu; }
  void progress() override { rdmadev_progress(handle()); }
  void close() override { app::Device::close(); }
};

struct TestSetting : Setting {
  TestSetting(Role role, Adapter& on, const Options& all_options, uint32_t path_mtu)
      : Setting{role, on.device(), all_options, path_mtu}, adapter(on), options(all_options) {}

  Adapter& adapter;
  const Options& options;
};

}  // namespace perf
