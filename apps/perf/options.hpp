// The command line.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "apps/traffic/workload.hpp"

namespace perf {

using namespace traffic;

struct Test;

constexpr uint32_t largest_swept_size = 8 << 20;
constexpr uint32_t longest_post_list = 256;

// Each lcore has the workload's QPs.
struct Options : Workload {
  const Test* test = nullptr;
  uint64_t iters = 0;
  bool has_default_iters = false;
  bool all_sizes = false;
  double duration_s = 0;  // if not 0, it takes the place of iters
  uint32_t lcores = 1;
  bool bidir = false;
  uint32_t mtu = 0;  // 0 takes the largest that both ports have

  std::string emu = "mlx5";
  std::string via = "fabric";  // what joins the pair that runs with no --dev
  std::string dev;
  bool listen = false;
  std::string peer;
  std::string bind;
  uint16_t port = 18515;
  std::string faults;
  bool json = false;
  bool csv = false;
  bool histogram = false;
  bool gigabits = false;
  std::vector<std::string> eal;

  bool is_loopback() const { return !dev.empty() && !listen && peer.empty(); }
  // What carries the traffic: fabric, memif, loopback, or any other port.
  std::string link() const;
  // One run for each size that a path of this MTU allows.
  std::vector<Options> runs(uint32_t path_mtu) const;
  // Untimed messages that come first, to fault in and warm every ring and buffer.
  uint64_t warm_up() const;
  // What both ends must agree on, by the name that the user types.
  std::map<std::string, std::string> shared() const;
};

// Exits, with a message, on --help or a mistake.
Options parse_options(int argc, char** argv);

}  // namespace perf
