// The device under test. It stays open from one test to the next.
#pragma once

#include <rdmadev.h>

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

namespace conformance {

// Throws rdmadev_error(), which fails the test.
void ok(int result);

struct Target {
  std::string spec = "emu_mlx5,ip=192.0.2.1/24";
  bool quick = false;  // small sizes and few rounds
  bool has_service_lcore = false;

  rdmadev_device* device = nullptr;
  rdmadev_info info{};
  rdmadev_port_info port{};
  rdmadev_path path{};  // to its own port

  // Closes the device if it is open, and opens it with these keys added to its own.
  void open(std::string_view extra_keys = {});
  void close();

  bool in_process() const { return spec.starts_with("emu_"); }
  bool has_key(std::string_view key) const { return spec.find(key) != std::string::npos; }
  bool takes_only_hugepages() const { return has_key("noiommu=1"); }
  bool can(uint64_t capabilities) const {
    return (info.capabilities & capabilities) == capabilities;
  }
  unsigned rounds(unsigned full) const { return quick ? (full + 9) / 10 : full; }

  // Keeps the device going until the condition holds, or throws at the deadline.
  void await(std::string_view what, const std::function<bool()>& condition) const;
  // Gives the device time to do something that it should not.
  void linger() const;
};

extern Target target;

}  // namespace conformance
