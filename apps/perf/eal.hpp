// DPDK's environment, and where this end's threads run.
#pragma once

#include "apps/common/eal.hpp"
#include "apps/perf/options.hpp"
#include "apps/traffic/side.hpp"

namespace perf {

class Eal : app::Eal {
 public:
  Eal(const Options& options, Role role);

  // Moves the calling thread to the place of that lcore of this end.
  void run_as(unsigned lcore) const;
  // If so, a thread that polls must let others run.
  bool shares_cpus() const { return shares_cpus_; }

 private:
  std::vector<cpu_set_t> cpus_;  // empty to leave the choice to the kernel
  unsigned first_;
  bool shares_cpus_;
};

}  // namespace perf
