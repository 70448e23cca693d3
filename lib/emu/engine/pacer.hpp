// The rate of a QP that has been told of congestion, after DCQCN (Zhu et al., SIGCOMM 2015).
#pragma once

#include <algorithm>
#include <cstdint>

#include "lib/base/clock.hpp"
#include "lib/base/reserve.hpp"

namespace rdmadev::emu {

class Pacer : public reserve::Allocated {
 public:
  // A receiver sends a QP's CNPs no more often than this.
  static constexpr std::chrono::microseconds notice_interval{50};

  explicit Pacer(Time now) : period_start_(now), free_at_(now) {}

  // For a CNP. The more of them there have been lately, the deeper the cut, up to a half.
  void slow_down(Time now) {
    // A cut takes a while to have an effect, so ignore CNPs right after it.
    if (now < last_cut_ + 2 * notice_interval) {
      return;
    }
    recover(now);
    target_ = rate_;
    rate_ = std::max(rate_ * (1 - congestion_ / 2), least_rate);
    congestion_ += (1 - congestion_) * weight;
    calm_periods_ = 0;
    last_cut_ = now;
    period_start_ = now + notice_interval;
  }

  // False once it is back at full speed.
  bool recover(Time now) {
    for (; now - period_start_ >= period && rate_ < line_rate; period_start_ += period) {
      congestion_ -= congestion_ * weight;
      if (++calm_periods_ > fast_periods) {
        // Additive increase makes flows converge. After a long time with no CNP, grow faster.
        target_ += calm_periods_ > 8 * fast_periods ? target_ / 8 + rate_step : rate_step;
      }
      rate_ = (rate_ + target_) / 2;
    }
    return rate_ < line_rate;
  }

  Time free_at() const { return free_at_; }

  void charge(uint64_t bytes, Time now) {
    free_at_ = std::max(free_at_, now - notice_interval) +
               std::chrono::nanoseconds{static_cast<int64_t>(static_cast<double>(bytes) / rate_)};
  }

 private:
  // In bytes a nanosecond.
  static constexpr double line_rate = 12.5;
  static constexpr double least_rate = 0.005;
  static constexpr double rate_step = 0.005;

  static constexpr std::chrono::microseconds period{300};
  static constexpr unsigned fast_periods = 5;
  static constexpr double weight = 1.0 / 16;

  double rate_ = line_rate;
  double target_ = line_rate;
  double congestion_ = 1;
  unsigned calm_periods_ = 0;
  Time last_cut_;
  Time period_start_;
  Time free_at_;
};

}  // namespace rdmadev::emu
