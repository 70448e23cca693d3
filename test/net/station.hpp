// Emulated devices on a cable, for the tests of the IP host and of the connection manager.
#pragma once

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <rdmadev_counters.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <stdexcept>
#include <string>
#include <thread>

namespace rdmadev::test {

inline constexpr std::array families{"emu_mlx5", "emu_mlx4", "emu_mlx4,model=plain", "emu_qedr"};
inline constexpr std::array families_with_ud{"emu_mlx5", "emu_mlx4", "emu_mlx4,model=plain"};

inline std::string family_name(const testing::TestParamInfo<const char*>& info) {
  std::string name = info.param;
  std::ranges::replace_if(name, [](char letter) { return letter == ',' || letter == '='; }, '_');
  return name;
}

inline void ok(int result) {
  if (result != 0) {
    throw std::runtime_error("errno " + std::to_string(result) + ": " + rdmadev_error());
  }
}

inline testing::AssertionResult refused(int result, int code, std::string_view text) {
  if (result == -code && std::string_view{rdmadev_error()}.find(text) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "it gave " << result << ": " << rdmadev_error();
}

inline rdmadev_gid gid(const std::string& text) {
  rdmadev_gid parsed{};
  const std::string full = text.find(':') == std::string::npos ? "::ffff:" + text : text;
  if (inet_pton(AF_INET6, full.c_str(), parsed.raw) != 1) {
    throw std::runtime_error(text + " is no address");
  }
  return parsed;
}

template <class Condition>
void await(std::string_view what, const Condition& condition,
           std::chrono::seconds patience = std::chrono::seconds{60}) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (unsigned turn = 1; !condition(); ++turn) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error("timed out waiting for " + std::string{what});
    }
    if (turn > 200) {
      std::this_thread::sleep_for(std::chrono::microseconds{200});
    }
  }
}

inline uint64_t counter_of(rdmadev_device* device, std::string_view name) {
  std::array<rdmadev_counter, 256> counters{};
  uint32_t count = counters.size();
  ok(rdmadev_port_counters(device, counters.data(), &count));
  for (const rdmadev_counter& counter : counters) {
    if (counter.name == name) {
      return counter.value;
    }
  }
  throw std::runtime_error("there is no counter " + std::string{name});
}

class Station {
 public:
  explicit Station(const std::string& spec) { ok(rdmadev_open(spec.c_str(), &device)); }
  Station(const std::string& family, const std::string& keys)
      : Station(family + ",cable=test," + keys) {}
  Station(const Station&) = delete;
  ~Station() { EXPECT_EQ(rdmadev_close(device), 0) << rdmadev_error(); }

  rdmadev_port_info port() const {
    rdmadev_port_info info{.size = sizeof info};
    ok(rdmadev_query_port(device, &info));
    return info;
  }

  uint64_t counter(std::string_view name) const { return counter_of(device, name); }

  rdmadev_device* device = nullptr;
};

inline void await_link(const Station& one, const Station& other) {
  await("the link", [&] {
    rdmadev_progress(one.device);
    rdmadev_progress(other.device);
    return one.port().state == RDMADEV_PORT_ACTIVE && other.port().state == RDMADEV_PORT_ACTIVE;
  });
}

}  // namespace rdmadev::test
