// Paces the reads of a device's health, each of which crosses the bus.
#pragma once

#include <rte_cycles.h>

#include <atomic>

namespace rdmadev {

// Any thread may call it.
class HealthTimer {
 public:
  bool take_turn() {
    const uint64_t now = rte_get_tsc_cycles();
    if (now < next_.load(std::memory_order_relaxed)) {
      return false;
    }
    next_.store(now + rte_get_tsc_hz() / turns_per_second, std::memory_order_relaxed);
    return true;
  }

  // So that the next caller finds the same fault.
  void give_back_turn() { next_ = 0; }

 private:
  static constexpr uint64_t turns_per_second = 4;

  std::atomic<uint64_t> next_ = 0;
};

}  // namespace rdmadev
