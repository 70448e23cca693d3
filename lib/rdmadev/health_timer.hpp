// Paces the reads of a device's health, each of which crosses the bus.
#pragma once

#include <atomic>

#include "lib/base/ticks.hpp"

namespace rdmadev {

// Any thread may call it.
class HealthTimer {
 public:
  bool take_turn() {
    const uint64_t now = rte_rdtsc();
    if (now < next_.load(std::memory_order_relaxed)) {
      return false;
    }
    next_.store(now + rough_ticks_in(time_between_turns), std::memory_order_relaxed);
    return true;
  }

  // Makes the next take_turn() succeed at once, so that its caller sees the same fault.
  void give_back_turn() { next_ = 0; }

 private:
  static constexpr std::chrono::milliseconds time_between_turns{100};

  std::atomic<uint64_t> next_ = 0;
};

}  // namespace rdmadev
