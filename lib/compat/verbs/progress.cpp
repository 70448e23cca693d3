#include "lib/compat/verbs/progress.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <new>

#include "lib/compat/hidden_accesses.hpp"
#include "lib/compat/origin.hpp"
#include "lib/rdmadev/device.hpp"

namespace compat {
namespace {

using namespace std::chrono_literals;

// The timers of ARP, MADs and the connection manager are no finer than this.
constexpr std::chrono::microseconds longest_sleep = 10ms;
// A device that has long been quiet has no timer that this would make late by more than a tenth.
constexpr std::chrono::microseconds longest_idle_sleep = 250ms;
constexpr int quiet_time_per_sleep = 10;
constexpr auto longest_spin = 50us;
constexpr auto standby_tick = 1ms;
constexpr uint64_t longest_gap_between_polls = 250'000;  // in TSC ticks: about 100 µs
constexpr auto pause_after_standby = 20ms;

// Since Linux 6.12, a thread that wakes takes the CPU from one that spins only if its slice is the
// shorter. Earlier kernels ignore the wish.
void ask_for_short_slices() {
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime, deadline, period;
  } attributes{.size = sizeof attributes,
               .policy = SCHED_OTHER,
               .nice = getpriority(PRIO_PROCESS, 0),
               .runtime = std::chrono::nanoseconds{100us}.count()};
  if (sched_getscheduler(0) == SCHED_OTHER) {
    syscall(SYS_sched_setattr, 0, &attributes, 0);
  }
}

// With a full heap a watcher gives up for now, and is called again after the next step.
bool found_something(const std::function<bool()>& watcher) {
  try {
    return watcher();
  } catch (const std::bad_alloc&) {
    return false;
  }
}

}  // namespace

Progress& progress() { return process_wide<Progress>(); }

void Progress::run(rdmadev_device* device, bool emulated) {
  const HiddenAccesses hidden;
  device_ = device;
  ask_for_short_slices();
  emulated ? serve_emulator() : serve_card();
  // The watchers take their leave, the agent posts that, and an emulated card sends it.
  for (int step = 0; step < 3; ++step) {
    look();
  }
}

void Progress::stop() {
  stopping_ = true;
  if (rdmadev_device* const device = device_) {
    device->function().note_work();
  }
}

void Progress::reset() {
  stopping_ = false;
  device_ = nullptr;
}

void Progress::watch(std::function<bool()> look) {
  const std::lock_guard lock{watchers_mutex_};
  watchers_.push_back(std::move(look));
}

void Progress::count_armed(int change) {
  if (armed_.fetch_add(change) == 0) {
    const std::lock_guard lock{standby_mutex_};
    standby_over_.notify_one();
  }
}

bool Progress::look() {
  rdmadev_progress(device_);
  const std::lock_guard lock{watchers_mutex_};
  return std::ranges::count_if(watchers_, found_something) != 0;
}

bool Progress::program_is_polling() const {
  const uint64_t last = last_poll_.load(std::memory_order_relaxed);
  return armed_ == 0 && rte_rdtsc() < last + longest_gap_between_polls;
}

// Waking for each packet would only take the CPU from the thread that is about to handle it.
void Progress::stand_by() {
  for (bool polling = true; polling && !stopping_; look()) {
    std::unique_lock lock{standby_mutex_};
    standby_over_.wait_for(lock, standby_tick, [this] { return armed_ != 0; });
    polling = program_is_polling();
  }
}

void Progress::serve_emulator() {
  Clock::time_point next_standby;
  Clock::time_point woken = Clock::now();
  Clock::time_point worked = woken;
  Clock::time_point quiet_since = woken;
  while (!stopping_) {
    if (worked >= next_standby && program_is_polling()) {
      stand_by();
      // A program that polls and watches memory by turns would wait for each tick.
      quiet_since = woken = worked = Clock::now();
      next_standby = woken + pause_after_standby;
    }
    const bool found = look();
    const Clock::time_point now = Clock::now();
    if (rdmadev_wait(device_, 0) != 0 || found) {
      quiet_since = worked = now;
    } else if (now - worked >= std::min<Clock::duration>((worked - woken) / 4, longest_spin)) {
      // A stream earns a spin across its gaps. A single message does not, since the program that it
      // is for may be waiting for this CPU.
      const auto quiet = std::chrono::duration_cast<std::chrono::microseconds>(now - quiet_since);
      const auto sleep =
          std::clamp(quiet / quiet_time_per_sleep, longest_sleep, longest_idle_sleep);
      rdmadev_wait(device_, sleep.count());
      woken = worked = Clock::now();
      // Something has ended the sleep early.
      quiet_since = woken - now < sleep / 2 ? woken : quiet_since;
    }
  }
}

// A card raises no interrupt, so the longer it has been quiet, the less often this looks.
void Progress::serve_card() {
  for (auto sleep = 0us; !stopping_; rdmadev_wait(device_, sleep.count())) {
    sleep = look() ? 0us : std::min(sleep * 5 / 4 + 10us, longest_sleep);
  }
}

}  // namespace compat
