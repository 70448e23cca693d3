#include "lib/rdmadev/progress_thread.hpp"

#include <algorithm>
#include <csignal>
#include <system_error>

namespace rdmadev {
namespace {

// The thread sleeps for a tenth of the time that the device has been idle. That bounds the delay of
// whatever cannot wake it: the protocols' timers and, on a real card, everything.
constexpr int quiet_time_per_sleep = 10;
constexpr Duration shortest_sleep_on_card = std::chrono::microseconds{10};
constexpr Duration longest_sleep_on_card = std::chrono::milliseconds{1};
constexpr Duration shortest_sleep_on_emulator = std::chrono::milliseconds{10};
constexpr Duration longest_sleep_on_emulator = std::chrono::milliseconds{250};

// A new thread starts with its creator's signal mask.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

Result<> ProgressThread::start(PciFunction& function, Step step) {
  if (is_running()) {
    return {};
  }
  try {
    const SignalsBlocked blocked;
    thread_ = std::thread{[this, &function, work = std::move(step)] { run(function, work); }};
  } catch (const std::system_error& error) {
    return fail(ENOMEM, "the device's thread cannot be started: {}", error.what());
  }
  pthread_setname_np(thread_.native_handle(), "rdmadev-events");
  function_ = &function;
  return {};
}

void ProgressThread::stop() {
  if (is_running()) {
    is_stopping_ = true;
    wake();
    thread_.join();
    function_ = nullptr;
  }
}

void ProgressThread::wake() const {
  if (PciFunction* const function = function_) {
    function->note_work();
  }
}

void ProgressThread::run(PciFunction& function, const Step& step) const {
  const bool is_card = function.bar_mapping(0) != nullptr;
  for (Time last_work = Clock::now(); !is_stopping_;) {
    const Duration share = (Clock::now() - last_work) / quiet_time_per_sleep;
    if (step()) {
      // The step may be waiting for the firmware, or for a lock.
      std::this_thread::yield();
      last_work = Clock::now();
    } else if (is_card) {
      sleep_for(std::clamp(share, shortest_sleep_on_card, longest_sleep_on_card));
    } else if (function.await_work(
                   std::clamp(share, shortest_sleep_on_emulator, longest_sleep_on_emulator))) {
      last_work = Clock::now();
    }
  }
}

}  // namespace rdmadev
