// A device's progress thread keeps it going while the program does something else.
//
// An emulated card has no processor, so some thread must step it. The progress thread is in one of
// two states:
//
//   on call   It sleeps until a packet, a doorbell or a timer needs it. This serves programs that
//             watch memory or sleep on a descriptor. A thread that is inside a post, a poll or
//             ibv_get_cq_event() steps the card itself (see Shift), so that a message costs one
//             wake-up at most.
//   standby   The program polls without pause, and its polls step the card. Nothing wakes the
//             progress thread but a timer, at which it checks that the program still polls.
#pragma once

#include <rdmadev.h>
#include <rte_cycles.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "lib/compat/selection.hpp"
#include "lib/compat/verbs/progress_cpus.hpp"
#include "lib/compat/verbs/reply_forecast.hpp"

namespace rdmadev::emu {
class SteppedCard;
}

namespace compat {

class Progress {
 public:
  // Returns after stop().
  void run(rdmadev_device* device);
  void stop();
  // After run() has returned: lets the device be closed, and run() be called again.
  void reset();
  bool is_stopping() const { return stopping_; }
  void watch(std::function<bool()> look);

  // The program polls, which steps an emulated card.
  void note_poll() {
    last_poll_.store(rte_rdtsc(), std::memory_order_relaxed);
    posts_[number_].until_step.store(0, std::memory_order_relaxed);
  }
  // The program has posted a send in standby. The first after a poll goes out at once, since the
  // next poll may be far off. Those that follow it go out in batches.
  static void follow_post(DeviceNumber number) {
    std::atomic<unsigned>& until_step = posts_[number].until_step;
    const unsigned left = until_step.load(std::memory_order_relaxed);
    until_step.store(left != 0 ? left - 1 : posts_per_step - 1, std::memory_order_relaxed);
    if (left == 0) {
      send_posted(number);
    }
  }
  // A CQ has been armed (1) or has fired (-1).
  void count_armed(int change) {
    if (change > 0) {
      expect_sleep();
    }
  }
  // The program is likely to stop polling now. If it polls on for long, this is forgotten: UCX, for
  // one, leaves a CQ armed.
  void expect_sleep();

  // The device's instance while it is on call, and otherwise null.
  static Progress* on_call(DeviceNumber number) {
    return on_call_[number].load(std::memory_order_acquire);
  }
  static void forget_in_forked_child() { std::ranges::fill(on_call_, nullptr); }

 private:
  friend class Shift;
  using Clock = std::chrono::steady_clock;

  static constexpr unsigned posts_per_step = 16;

  // What passes from one Shift to the next. `is_taken` guards the rest.
  struct ShiftMemory {
    std::atomic<bool> is_taken = false;
    ReplyForecast forecast;
    uint64_t requests_received = 0;
    unsigned polls = 0;
    bool is_polling = false;  // the last call was an empty poll, and no sleep was expected
    bool has_delayed_standby = false;
    unsigned waits_to_skip = 0;
    unsigned skips_after_failure = 0;
  };

  static void send_posted(DeviceNumber number);
  bool look();
  bool deliver_verbs_events();
  bool program_is_polling() const;
  void stand_by();
  void serve_emulator();
  void serve_card();

  struct alignas(64) PostCount {
    std::atomic<unsigned> until_step;
  };

  static inline std::array<std::atomic<Progress*>, most_devices> on_call_{};
  static inline std::array<PostCount, most_devices> posts_{};

  std::atomic<DeviceNumber> number_ = 0;
  std::atomic<rdmadev_device*> device_ = nullptr;
  std::atomic<rdmadev::emu::SteppedCard*> card_ = nullptr;  // null on a real card
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> standby_is_wanted_ = false;
  std::atomic<bool> is_standing_by_ = false;
  std::atomic<bool> expects_sleep_ = false;
  std::atomic<Clock::time_point> next_standby_{};
  Clock::duration pause_after_standby_{};
  std::optional<ProgressCpus> cpus_;
  std::mutex watchers_mutex_;
  std::vector<std::function<bool()>> watchers_;

  alignas(64) ShiftMemory shifts_;
  alignas(64) std::atomic<uint64_t> last_poll_ = 0;
};

// The selected device's.
Progress& progress();

}  // namespace compat
