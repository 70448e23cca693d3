// The lock that a card is stepped under. A step takes some tens of nanoseconds when idle, and
// std::mutex would double that: its unlock is an atomic, which waits for every store to the link.
#pragma once

#include <atomic>

#include "lib/base/clock.hpp"

namespace rdmadev::emu {

class StepLock {
 public:
  // Standing back keeps a busy lcore from starving the threads in lock().
  bool try_lock() { return waiters_.load(std::memory_order_relaxed) == 0 && take(); }

  void lock() {
    if (try_lock()) [[likely]] {
      return;
    }
    ++waiters_;
    // A holder that has lost its CPU may have a lower priority, so yielding would not do.
    for (unsigned tries = 0; !take(); ++tries) {
      if (tries >= patient_tries) {
        sleep_for(std::chrono::microseconds{10});
      }
    }
    --waiters_;
  }

  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  static constexpr unsigned patient_tries = 10'000;

  bool take() {
    return !held_.load(std::memory_order_relaxed) &&
           !held_.exchange(true, std::memory_order_acquire);
  }

  std::atomic<bool> held_ = false;
  std::atomic<unsigned> waiters_ = 0;
};

}  // namespace rdmadev::emu
