// Paces the reads of a device's health, each of which crosses the bus.
#pragma once

#include <atomic>
#include <cstdint>
#include <ctime>

namespace rdmadev {

// Any thread may call it.
class HealthTimer {
 public:
  bool take_turn() {
    // The coarse clock costs less to read than the TSC, and needs no EAL to measure its rate.
    timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    const uint64_t now = time.tv_sec * nanoseconds_per_second + time.tv_nsec;
    if (now < next_.load(std::memory_order_relaxed)) {
      return false;
    }
    next_.store(now + nanoseconds_per_second / turns_per_second, std::memory_order_relaxed);
    return true;
  }

  // So that the next caller finds the same fault.
  void give_back_turn() { next_ = 0; }

 private:
  static constexpr uint64_t nanoseconds_per_second = 1'000'000'000;
  static constexpr uint64_t turns_per_second = 4;

  std::atomic<uint64_t> next_ = 0;
};

}  // namespace rdmadev
