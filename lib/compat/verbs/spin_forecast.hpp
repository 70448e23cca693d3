// How long the progress thread looks for more work before it sleeps.
//
// A sleep between two bursts of a stream costs the sender a system call, and stops the stream until
// the thread is awake again. But the program may be waiting for this CPU to answer what has just
// arrived. So the thread spins across a gap only where that has been seen to pay.
#pragma once

#include <algorithm>
#include <chrono>

namespace compat {

class SpinForecast {
 public:
  using Duration = std::chrono::steady_clock::duration;

  static constexpr Duration longest_spin = std::chrono::microseconds{50};
  // A lone message takes less.
  static constexpr Duration shortest_burst = std::chrono::microseconds{3};

  // When the thread has had work for so long since it woke.
  Duration length_after(Duration work) const {
    return expects_burst_ && work >= shortest_burst ? longest_spin
                                                    : std::min(work / 4, longest_spin);
  }

  // The thread has slept after such work, and the next came after that gap.
  void note_sleep(Duration work, Duration gap) {
    if (work < shortest_burst) {
      return;
    }
    if (expects_burst_) {
      // A trial has paid if it has bridged gaps for much longer than its last spin, which failed.
      constexpr unsigned most_skipped_trials = 255;
      const bool has_paid = work > 4 * longest_spin;
      penalty_ = has_paid ? 0 : std::min(4 * penalty_ + 3, most_skipped_trials);
      trials_to_skip_ = penalty_;
      expects_burst_ = has_paid;
    } else if (gap < longest_spin) {
      expects_burst_ = trials_to_skip_ == 0;
      trials_to_skip_ -= expects_burst_ ? 0 : 1;
    }
  }

 private:
  bool expects_burst_ = false;
  unsigned trials_to_skip_ = 0;
  unsigned penalty_ = 0;
};

}  // namespace compat
