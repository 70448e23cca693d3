// Rough intervals on the counter that rte_rdtsc() reads, in a process that may have no EAL.
#pragma once

#include <rte_cycles.h>

#include "lib/base/clock.hpp"

namespace rdmadev {

// Arm's counter states its rate, which lies between 25 MHz and about 1 GHz. A TSC's would have to
// be measured, but is near enough to a typical one.
inline uint64_t rough_ticks_per_second() {
#ifdef __aarch64__
  uint64_t rate = 0;
  asm("mrs %0, cntfrq_el0" : "=r"(rate));
  return rate;
#else
  return 2'500'000'000;
#endif
}

// For up to a minute.
inline uint64_t rough_ticks_in(Duration time) {
  return rough_ticks_per_second() / std::kilo::num * time.count() / std::mega::num;
}

}  // namespace rdmadev
