// When a requester sends again: after an RNR NAK's delay, or after silence.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lib/base/clock.hpp"

namespace rdmadev::emu {

// The local ACK timeout is 4.096 us * 2^code. Callers treat 0 as no timeout.
constexpr Duration ack_timeout_of(uint8_t code) {
  return std::chrono::nanoseconds{int64_t{4096} << (code & 31)};
}

// 10 us for 1, then 20, 30, 40, 60, 80 and so on; 0 stands for 32 (rnrnak_usec in Linux's rxe).
constexpr Duration rnr_delay_of(uint8_t code) {
  const unsigned step = code == 0 ? 32 : code;
  return std::chrono::microseconds{step == 1 ? 10 : (step % 2 == 0 ? 20 : 30) << (step / 2 - 1)};
}

// The usual ACK timeout is thousands of round trips, and a lost NAK or last packet would cost all
// of it. So once a path has lost something, early retries come first, as in ConnectX's adaptive
// retransmission. They back off, and do not count against the retry limit.
class RetryTimer {
 public:
  enum class Expiry : uint8_t { none, rnr_delay, early, timeout };

  Time deadline() const { return std::min(early_deadline_, deadline_); }
  bool running() const { return deadline_ != never; }
  bool in_rnr_delay() const { return in_rnr_delay_; }

  bool was_started_at(Time now) const {
    return started_ == now && running() && !in_rnr_delay_ && !resent_;
  }

  void start(Time now, uint8_t timeout_code) {
    started_ = now;
    in_rnr_delay_ = false;
    deadline_ = timeout_code == 0 ? never : now + ack_timeout_of(timeout_code);
    early_deadline_ = lossy_ && running() ? now + std::max(min_early_wait, 4 * usual_wait_) : never;
  }

  void start_rnr_delay(Time now, uint8_t code) {
    stop();
    in_rnr_delay_ = true;
    deadline_ = now + rnr_delay_of(code);
  }

  void stop() {
    deadline_ = early_deadline_ = never;
    in_rnr_delay_ = false;
  }

  void note_loss() { lossy_ = true; }

  // Stops the timer.
  void note_progress(Time now) {
    if (resent_) [[unlikely]] {
      // A resent packet gives no round-trip sample, so raise the estimate a little.
      usual_wait_ = std::min(usual_wait_ + usual_wait_ / 8 + min_early_wait / 32, now - started_);
      resent_ = false;
      lossy_ = true;
    } else if (running() && !in_rnr_delay_) {
      usual_wait_ = std::max(now - started_, usual_wait_ - usual_wait_ / 16);
    }
    stop();
  }

  Expiry expire(Time now) {
    if (now < deadline()) {
      return Expiry::none;
    }
    if (in_rnr_delay_) {
      stop();
      return Expiry::rnr_delay;
    }
    resent_ = true;
    if (now < deadline_) {
      early_deadline_ = now + (now - started_);
      return Expiry::early;
    }
    stop();
    return Expiry::timeout;
  }

 private:
  static constexpr Duration min_early_wait = std::chrono::microseconds{200};

  Time deadline_ = never;
  Time early_deadline_ = never;
  Time started_;
  Duration usual_wait_{};  // for an answer: a maximum that fades
  bool in_rnr_delay_ = false;
  bool lossy_ = false;
  bool resent_ = false;
};

}  // namespace rdmadev::emu
