// A device specification in DPDK's devargs style: "emu_mlx5,port=net_tap0,ip=192.0.2.1/24".
// Each layer takes the keys that it knows, and what nobody took is a mistake.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/result.hpp"

namespace rdmadev {

class DeviceArgs {
 public:
  // A value that holds commas goes in brackets: port=[net_af_packet0,iface=eth0].
  static Result<DeviceArgs> parse(std::string_view spec);

  const std::string& name() const { return name_; }

  std::vector<std::string> take_all(std::string_view key);
  // These refuse a key that is given twice.
  Result<std::optional<std::string>> take(std::string_view key);
  Result<uint64_t> take_number(std::string_view key, uint64_t fallback, uint64_t max);
  Result<double> take_probability(std::string_view key, double fallback = 0);
  // The first choice is the default.
  Result<std::string> take_choice(std::string_view key,
                                  std::initializer_list<std::string_view> choices);

  // Fails on a key that nobody took, and lists those that were asked for.
  Result<> check_all_taken() const;

  // For what a key does that cannot be undone, such as emptying a file. Whoever opens the device
  // calls accept() once nothing can refuse it any more.
  void when_accepted(std::function<void()> action) { on_accept_.push_back(std::move(action)); }
  void accept();

 private:
  struct Pair {
    std::string key;
    std::string value;
  };

  std::string name_;
  std::vector<Pair> pairs_;
  std::vector<std::string> known_keys_;
  std::vector<std::function<void()>> on_accept_;
};

}  // namespace rdmadev
