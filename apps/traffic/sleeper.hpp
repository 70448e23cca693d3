// Sleeps until a CQ has a completion.
#pragma once

#include <poll.h>

#include <rdmadev.hpp>

#include "apps/traffic/side.hpp"

namespace traffic {

class Sleeper {
 public:
  explicit Sleeper(rdmadev_device* device) : channel_(rdmadev::create_event_channel(device)) {
    check(descriptor_ = rdmadev_event_channel_fd(channel()));
  }

  rdmadev_event_channel* channel() const { return channel_.get(); }

  // After an empty poll. A completion that comes before the CQ is armed raises no event, so a call
  // either arms it or sleeps.
  void await(rdmadev_cq* cq) {
    if (!is_armed_) {
      check(rdmadev_arm_cq(cq, 0));
      is_armed_ = true;
    } else if (pollfd input{descriptor_, POLLIN}; ::poll(&input, 1, longest_sleep_ms) == 1) {
      for (rdmadev_event event{}; rdmadev_get_channel_event(channel(), &event) == 0;) {
        is_armed_ = is_armed_ && event.type != RDMADEV_EVENT_COMPLETION;
      }
    }
  }

 private:
  // The thread must also hear from the other end, over TCP.
  static constexpr int longest_sleep_ms = 2;

  rdmadev::EventChannel channel_;
  int descriptor_ = -1;
  bool is_armed_ = false;
};

}  // namespace traffic
