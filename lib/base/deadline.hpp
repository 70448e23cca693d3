// A time limit for waiting on a device.
#pragma once

#include <algorithm>

#include "lib/base/clock.hpp"

namespace rdmadev {

// It counts only the time during which the waiter keeps checking. While the waiter is stopped or
// does not poll, an emulated card cannot run, and a real one may be waiting for its driver, as for
// pages. So a gap between two checks, however long, uses up only a small part of the limit.
class Deadline {
 public:
  static constexpr int least_checks = 64;

  Deadline() = default;
  explicit Deadline(Duration limit, Time now = Clock::now())
      : left_(limit), longest_gap_(limit / least_checks), last_check_(now) {}

  bool has_passed(Time now = Clock::now()) {
    left_ -= std::clamp(now - last_check_, Duration::zero(), longest_gap_);
    last_check_ = now;
    return left_ <= Duration::zero();
  }

 private:
  Duration left_{};
  Duration longest_gap_{};
  Time last_check_;
};

}  // namespace rdmadev
