#pragma once

#include "lib/base/ticks.hpp"

namespace rdmadev::emu {

// Reading the real clock costs as much as an idle step. This one lags by a microsecond or two.
class QuickClock {
 public:
  static uint64_t largest_lag() { return rough_ticks_in(std::chrono::nanoseconds{1600}); }

  Time now() {
    if (const uint64_t ticks = rte_rdtsc(); ticks - read_at_ > largest_lag()) [[unlikely]] {
      read_at_ = ticks;
      now_ = Clock::now();
    }
    return now_;
  }

 private:
  uint64_t read_at_ = 0;
  Time now_;
};

}  // namespace rdmadev::emu
