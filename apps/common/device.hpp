// An RDMA device with one protection domain. Closing it destroys all that was made on it.
#pragma once

#include <rdmadev_ethernet.h>

#include <array>
#include <chrono>
#include <string>
#include <string_view>

#include "apps/common/failure.hpp"

namespace app {

// For --emu, which takes "mlx4" or "emu_mlx4", and any keys.
inline std::string emulator_named(const std::string& family) {
  return family.starts_with("emu_") ? family : "emu_" + family;
}

// Two emulated devices on a cable inside this process, from "emu_mlx5" or "emu_mlx5,link=ib", say.
// On Ethernet they are 192.0.2.1 and 192.0.2.2. With no service lcore each does its work only while
// it is polled, so a thread that waits on one calls rdmadev_progress() on the other.
std::array<std::string, 2> cabled_pair(std::string_view spec = "emu_mlx5");

// Whether it has the key noiommu=1.
bool allows_no_iommu(const std::string& spec);

// Calls a function that fills in a structure with a `size`, such as rdmadev_query_qp().
template <class Handle, class Info>
Info query(int (*function)(Handle*, Info*), Handle* handle) {
  Info info{.size = sizeof info};
  check(function(handle, &info));
  return info;
}

class Device {
 public:
  explicit Device(const std::string& spec);
  Device(const Device&) = delete;
  ~Device();

  // Unlike the destructor, reports a failure.
  void close();

  rdmadev_device* handle() const { return handle_; }
  rdmadev_pd* pd() const { return pd_; }
  const rdmadev_info& info() const { return info_; }
  rdmadev_port_info port() const { return query(rdmadev_query_port, handle_); }
  // For an Ethernet port.
  rdmadev_ethernet_info ethernet() const { return query(rdmadev_query_ethernet, handle_); }
  // For an InfiniBand port.
  rdmadev_subnet_info subnet() const { return query(rdmadev_query_subnet, handle_); }
  rdmadev_gid gid(uint32_t index = 0) const;
  // How a neighbour reaches its first address.
  rdmadev_path path() const;

  void await_link(std::chrono::seconds patience) const;
  void require(rdmadev_capability capability, std::string_view feature) const;

 private:
  Device() = default;

  rdmadev_device* handle_ = nullptr;
  rdmadev_pd* pd_ = nullptr;
  rdmadev_info info_{.size = sizeof info_};
};

}  // namespace app
