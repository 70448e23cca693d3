// Lets the thread that steps a card sleep until another thread gives the card work.
#pragma once

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "lib/base/clock.hpp"
#include "lib/base/file_descriptor.hpp"
#include "lib/base/uncancellable.hpp"

namespace rdmadev::emu {

class Wakeup {
 public:
  explicit operator bool() const { return static_cast<bool>(bell_); }

  // Ends the present sleep, or else the next. It costs one load until somebody has slept.
  void wake() {
    if (state_.load(std::memory_order_relaxed) != State::unused &&
        state_.exchange(State::woken) == State::asleep) [[unlikely]] {
      const Uncancellable scope;
      eventfd_write(bell_.get(), 1);
    }
  }

  // Whether wake() has been called since the last sleep, which counts as that sleep.
  bool take_wake() { return state_.exchange(State::awake) != State::awake; }

  // For one thread at a time, after take_wake() has said no. Input on the descriptor ends it too.
  void sleep(Time until, int descriptor) {
    State expected = State::awake;
    if (!state_.compare_exchange_strong(expected, State::asleep)) {
      return;
    }
    const Time now = Clock::now();
    const auto nanoseconds = std::chrono::nanoseconds{std::max(until, now) - now}.count();
    const timespec timeout{nanoseconds / std::nano::den, nanoseconds % std::nano::den};
    std::array<pollfd, 2> inputs{{{bell_.get(), POLLIN}, {descriptor, POLLIN}}};
    ppoll(inputs.data(), inputs.size(), &timeout, nullptr);
    state_ = State::awake;
    if (eventfd_t count = 0; inputs[0].revents != 0) {
      eventfd_read(bell_.get(), &count);
    }
  }

 private:
  enum class State : uint8_t { unused, awake, woken, asleep };

  std::atomic<State> state_ = State::unused;
  FileDescriptor bell_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
};

}  // namespace rdmadev::emu
