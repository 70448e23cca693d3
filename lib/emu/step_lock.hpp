// The lock that a card is stepped under. A step takes some tens of nanoseconds when idle, and
// std::mutex would double that: its unlock is an atomic, which waits for every store to the link.
#pragma once

#include <pthread.h>

#include <atomic>

#include "lib/base/clock.hpp"
#include "lib/base/uncancellable.hpp"

namespace rdmadev::emu {

class StepLock {
 public:
  // Fails while any thread waits in lock(), so that a polling lcore cannot starve it.
  bool try_lock() { return waiters_.load(std::memory_order_relaxed) == 0 && take(); }

  void lock() {
    if (!try_lock()) [[unlikely]] {
      wait(UINT64_MAX);
    }
  }

  // The timeout counts sleeps, not clock time, so stopping the whole process does not use it up.
  bool try_lock_for(Duration patience) { return try_lock() || wait(patience / longest_nap); }

  void unlock() { holder_.store(nullptr, std::memory_order_release); }

  bool is_held_by_this_thread() const {
    return holder_.load(std::memory_order_relaxed) == __builtin_thread_pointer();
  }

  // 0 if there is none. Every thread's pthread_t lies at the same distance from its thread pointer.
  pthread_t holder() const {
    const auto pointer = reinterpret_cast<pthread_t>(holder_.load());
    const auto distance = pthread_self() - reinterpret_cast<pthread_t>(__builtin_thread_pointer());
    return pointer != 0 ? pointer + distance : 0;
  }

 private:
  static constexpr unsigned tries_before_naps = 10'000;
  static constexpr std::chrono::microseconds nap{10};
  static constexpr std::chrono::microseconds longest_nap{60};  // with Linux's timer slack

  bool take() {
    void* nobody = nullptr;
    return holder_.load(std::memory_order_relaxed) == nullptr &&
           holder_.compare_exchange_strong(nobody, __builtin_thread_pointer(),
                                           std::memory_order_acquire);
  }

  bool wait(uint64_t most_naps) {
    const Uncancellable scope;
    ++waiters_;
    bool taken = false;
    for (unsigned tries = 0; !taken && tries < tries_before_naps; ++tries) {
      taken = take();
    }
    // A holder that has lost its CPU may have a lower priority, so yielding would not do.
    for (uint64_t naps = 0; !taken && naps < most_naps; ++naps) {
      sleep_for(nap);
      taken = take();
    }
    --waiters_;
    return taken;
  }

  std::atomic<void*> holder_ = nullptr;
  std::atomic<unsigned> waiters_ = 0;
};

}  // namespace rdmadev::emu
