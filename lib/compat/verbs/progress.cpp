#include "lib/compat/verbs/progress.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <new>

#include "lib/base/ticks.hpp"
#include "lib/compat/hidden_accesses.hpp"
#include "lib/compat/verbs/counter_file.hpp"
#include "lib/compat/verbs/objects.hpp"
#include "lib/compat/verbs/reporting.hpp"
#include "lib/compat/verbs/spin_forecast.hpp"
#include "lib/emu/local/stepped_card.hpp"
#include "lib/rdmadev/device.hpp"

namespace compat {
namespace {

using namespace std::chrono_literals;

// The timers of ARP, MADs and the connection manager are no finer than this.
constexpr std::chrono::microseconds longest_sleep = 10ms;
// A device that has long been quiet has no timer that this would make late by more than a tenth.
constexpr std::chrono::microseconds longest_idle_sleep = 250ms;
constexpr int quiet_time_per_sleep = 10;
constexpr std::chrono::microseconds first_standby_tick = 250us;
constexpr std::chrono::microseconds longest_standby_tick = 1ms;
constexpr auto longest_gap_between_polls = 100us;
constexpr auto worthwhile_standby = 10ms;
constexpr auto shortest_pause_after_standby = 2ms;
constexpr auto longest_pause_after_standby = 32ms;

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

Progress& progress() { return per_device<Progress>(); }

void Progress::run(rdmadev_device* device) {
  const HiddenAccesses hidden;
  number_ = selected_device();
  card_ = dynamic_cast<rdmadev::emu::SteppedCard*>(&device->function());
  device_ = device;
  cpus_.emplace().follow_program(Clock::now());
  ask_for_short_slices();
  card_ != nullptr ? serve_emulator() : serve_card();
  // The watchers take their leave, the agent posts that, and an emulated card sends it.
  for (int step = 0; step < 3; ++step) {
    look();
  }
}

void Progress::stop() {
  stopping_ = true;
  if (rdmadev::emu::SteppedCard* const card = card_) {
    card->wake_sleeper();
  }
}

void Progress::reset() {
  while (shifts_.is_taken) {
    sched_yield();
  }
  stopping_ = false;
  device_ = nullptr;
  card_ = nullptr;
}

void Progress::watch(std::function<bool()> look) {
  const std::lock_guard lock{watchers_mutex_};
  watchers_.push_back(std::move(look));
}

void Progress::expect_sleep() {
  if (!expects_sleep_.exchange(true) && is_standing_by_) {
    card_.load()->wake_sleeper();
  }
}

void Progress::send_posted(DeviceNumber number) {
  const DeviceScope on{number};
  const Uncancellable scope;
  const HiddenAccesses hidden;
  const int error = errno;
  device()->function().step();
  errno = error;
}

bool Progress::deliver_verbs_events() {
  const DeviceScope on{number_};
  reporting::count_traffic(device_);
  return forward_events(device_);
}

bool Progress::look() {
  rdmadev_progress(device_);
  const bool found = found_something([this] {
    if (is_verbose()) {
      look_for_stalls();
    }
    refresh_counter_file();
    return deliver_verbs_events();
  });
  const std::lock_guard lock{watchers_mutex_};
  return std::ranges::count_if(watchers_, found_something) != 0 || found;
}

bool Progress::program_is_polling() const {
  const uint64_t last = last_poll_.load(std::memory_order_relaxed);
  return !expects_sleep_ && rte_rdtsc() < last + rdmadev::rough_ticks_in(longest_gap_between_polls);
}

// Nothing says whether a program that has just polled will go on, or will now watch its memory. So
// standby is a trial. If it soon ends with work left waiting, the next trial comes later.
void Progress::stand_by() {
  rdmadev::emu::SteppedCard& card = *card_;
  const Clock::time_point start = Clock::now();
  on_call_[number_] = nullptr;
  card.set_polled(true);
  is_standing_by_ = true;
  for (auto tick = first_standby_tick; !stopping_ && !expects_sleep_;
       tick = std::min(2 * tick, longest_standby_tick)) {
    card.sleep_while_polled(tick);
    if (!program_is_polling()) {
      break;
    }
    look();
    cpus_->follow_program(Clock::now());
  }
  is_standing_by_ = false;
  card.set_polled(false);
  on_call_[number_] = this;

  const bool work_was_waiting = device_.load()->function().step();
  const Clock::time_point end = Clock::now();
  const bool has_failed = (work_was_waiting || expects_sleep_) && end - start < worthwhile_standby;
  pause_after_standby_ =
      std::clamp<Clock::duration>(has_failed ? 4 * pause_after_standby_ : pause_after_standby_ / 16,
                                  shortest_pause_after_standby, longest_pause_after_standby);
  next_standby_ = end + pause_after_standby_;
}

void Progress::serve_emulator() {
  // ARP, MADs and connections also advance in the program's polls, and the watchers must follow.
  device_.load()->management().on_work([card = card_.load()] { card->wake_sleeper(); });
  on_call_[number_] = this;
  pause_after_standby_ = shortest_pause_after_standby;
  Clock::time_point woken = Clock::now();
  Clock::time_point worked = woken;
  Clock::time_point quiet_since = woken;
  SpinForecast spin;
  while (!stopping_) {
    const bool found = look();
    const Clock::time_point now = Clock::now();
    if (standby_is_wanted_.exchange(false)) {
      stand_by();
      quiet_since = woken = worked = Clock::now();
    } else if (rdmadev_wait(device_, 0) != 0 || found) {
      quiet_since = worked = now;
    } else if (now - worked >= spin.length_after(worked - woken)) {
      cpus_->follow_program(now);
      const auto quiet = std::chrono::duration_cast<std::chrono::microseconds>(now - quiet_since);
      const auto sleep =
          std::clamp(quiet / quiet_time_per_sleep, longest_sleep, longest_idle_sleep);
      rdmadev_wait(device_, sleep.count());
      const Clock::duration work = worked - woken;
      const Clock::time_point last_work = worked;
      woken = worked = Clock::now();
      spin.note_sleep(work, woken - last_work);
      // Something has ended the sleep early.
      quiet_since = woken - now < sleep / 2 ? woken : quiet_since;
    }
  }
  on_call_[number_] = nullptr;
}

// A card raises no interrupt, so the longer it has been quiet, the less often this looks.
void Progress::serve_card() {
  for (auto sleep = 0us; !stopping_; rdmadev_wait(device_, sleep.count())) {
    sleep = look() ? 0us : std::min(sleep * 5 / 4 + 10us, longest_sleep);
    cpus_->follow_program(Clock::now());
  }
}

}  // namespace compat
