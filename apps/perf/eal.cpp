#include "apps/perf/eal.hpp"

#include <rte_lcore.h>

namespace perf {

Eal::Eal(const Options& options, Role role)
    : app::Eal({.program = "rdmadev-perf", .words = options.eal, .devices = {options.dev}}) {
  const bool is_pair = options.dev.empty();
  const unsigned second_lcore = rte_get_next_lcore(-1, 1, 0);
  has_one_cpu_ = is_pair ? second_lcore == RTE_MAX_LCORE : cpu_count() == 1;
  if (is_pair && role == Role::server && !has_one_cpu_) {
    const cpu_set_t cpus = rte_lcore_cpuset(second_lcore);
    sched_setaffinity(0, sizeof cpus, &cpus);
  } else if (!is_pair && options.eal.empty()) {
    unpin();
  }
}

}  // namespace perf
