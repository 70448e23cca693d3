// Gives each lcore of each end a CPU of its own, where there are enough.
#include "apps/perf/eal.hpp"

#include <rte_lcore.h>

namespace perf {

Eal::Eal(const Options& options, Role role)
    : app::Eal({.program = "rdmadev-perf", .words = options.eal, .devices = {options.dev}}) {
  const bool is_pair = options.dev.empty();
  unsigned lcore = 0;
  RTE_LCORE_FOREACH(lcore) {
    if (is_pair || !options.eal.empty()) {
      cpus_.push_back(rte_lcore_cpuset(lcore));
    }
  }
  const size_t cpus = cpus_.empty() ? cpu_count() : cpus_.size();
  const bool has_peer_here =
      is_pair || (cpus_.empty() && (options.listen || !options.peer.empty()));
  shares_cpus_ = cpus < options.lcores + (is_pair ? options.lcores : has_peer_here);
  first_ = is_pair && role == Role::server ? options.lcores : 0;
  run_as(0);
}

void Eal::run_as(unsigned lcore) const {
  if (cpus_.empty()) {
    unpin();
  } else {
    sched_setaffinity(0, sizeof(cpu_set_t), &cpus_[(first_ + lcore) % cpus_.size()]);
  }
}

}  // namespace perf
