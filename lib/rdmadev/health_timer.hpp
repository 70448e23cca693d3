// Paces the reads of a device's health, each of which crosses the bus.
#pragma once

#include <rte_cycles.h>

#include <atomic>

namespace rdmadev {

// Any thread may call it.
class HealthTimer {
 public:
  bool take_turn() {
    const uint64_t now = rte_rdtsc();
    if (now < next_.load(std::memory_order_relaxed)) {
      return false;
    }
    next_.store(now + ticks_between_turns, std::memory_order_relaxed);
    return true;
  }

  // So that the next caller finds the same fault.
  void give_back_turn() { next_ = 0; }

 private:
  // A quarter of a second at 1 GHz, and less at a faster TSC. Only an EAL would know its rate.
  static constexpr uint64_t ticks_between_turns = 250'000'000;

  std::atomic<uint64_t> next_ = 0;
};

}  // namespace rdmadev
