// DPDK's environment, and where this thread runs.
#pragma once

#include "apps/perf/side.hpp"

namespace perf {

class Eal {
 public:
  Eal(const Options& options, Role role);
  Eal(const Eal&) = delete;
  ~Eal();

  // If so, the other end may need this CPU.
  bool has_one_cpu() const { return has_one_cpu_; }

 private:
  bool has_one_cpu_;
};

// When a memif peer goes away, the EAL's interrupt thread unmaps the rings, even under a thread
// that is polling them. This holds that thread, which a connected memif can do without. By the time
// it is destroyed, the thread has dealt with all that came meanwhile.
class InterruptHold {
 public:
  InterruptHold();
  InterruptHold(const InterruptHold&) = delete;
  ~InterruptHold();
};

}  // namespace perf
