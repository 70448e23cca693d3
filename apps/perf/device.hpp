// An RDMA device with one protection domain. It owns all that is made on it, buffers too.
#pragma once

#include <rdmadev.h>

#include <string_view>
#include <vector>

#include "apps/perf/side.hpp"

namespace perf {

struct Region {
  std::byte* start = nullptr;
  rdmadev_mr* mr = nullptr;
  uint32_t lkey = 0;
  uint32_t rkey = 0;
};

class Device final : public Adapter {
 public:
  explicit Device(const std::string& spec);
  Device(const Device&) = delete;
  ~Device() override;

  std::string name() const override { return info_.name; }
  bool link_is_up() override { return port().state == RDMADEV_PORT_ACTIVE; }
  uint32_t largest_mtu() override { return port().active_mtu; }
  void progress() override { rdmadev_progress(handle_); }
  void close() override;

  rdmadev_device* handle() const { return handle_; }
  rdmadev_pd* pd() const { return pd_; }
  const rdmadev_info& info() const { return info_; }
  rdmadev_port_info port() const;

  void require(rdmadev_capability capability, std::string_view feature) const;
  // Zeroed and registered, until the device closes.
  Region allocate(size_t bytes, uint32_t access);

 private:
  Device() = default;

  rdmadev_device* handle_ = nullptr;
  rdmadev_pd* pd_ = nullptr;
  rdmadev_info info_{.size = sizeof info_};
  std::vector<std::span<std::byte>> mappings_;
};

}  // namespace perf
