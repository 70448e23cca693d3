// DPDK's environment, and where this end's thread runs.
#pragma once

#include "apps/common/eal.hpp"
#include "apps/perf/side.hpp"

namespace perf {

class Eal : app::Eal {
 public:
  Eal(const Options& options, Role role);

  // If so, the other end may need this CPU.
  bool has_one_cpu() const { return has_one_cpu_; }

 private:
  bool has_one_cpu_;
};

}  // namespace perf
