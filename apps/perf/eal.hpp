// DPDK's environment, and where this thread runs.
#pragma once

#include <semaphore>

#include "apps/perf/side.hpp"

namespace perf {

class Eal {
 public:
  Eal(const Options& options, Role role);
  Eal(const Eal&) = delete;
  ~Eal();

  // If so, the other end may need this CPU.
  bool has_one_cpu() const { return has_one_cpu_; }

  // When a memif peer goes away, the EAL's interrupt thread unmaps the rings, even under a thread
  // that is polling them. This holds that thread until the end; a connected memif can do without.
  void park_interrupt_thread();

 private:
  bool has_one_cpu_;
  std::binary_semaphore parked_{0};
  std::binary_semaphore released_{0};
};

}  // namespace perf
