// The loop of a latency test: one message at a time, and one time stamp for each.
#pragma once

#include <rte_cycles.h>

#include "apps/perf/adapter.hpp"

namespace perf {

class PingPong : public Side {
 public:
  explicit PingPong(const Setting& setting) : Side(setting), must_send_(is_client_) {}

  void aim(uint64_t iterations) final {
    Side::aim(iterations);
    last_time_ = rte_rdtsc();
  }

  void step() final {
    // This also runs when nothing is awaited, because the peer may need something sent again.
    const bool has_arrived = arrived(received_);
    if (has_arrived) {
      ++received_;
      must_send_ = true;
      finished_ = received_;
      if (is_client_) {
        const uint64_t now = rte_rdtsc();
        times_.add(now - last_time_);
        last_time_ = now;
      }
    }
    if (must_send_ && sent_ < goal_ && send(sent_)) {
      ++sent_;
      must_send_ = false;
    }
    if (has_arrived) {
      rearm();
    }
  }

 protected:
  // False asks to be called again.
  virtual bool send(uint64_t message) = 0;
  virtual bool arrived(uint64_t message) = 0;
  // Work that can wait until the answer is on its way.
  virtual void rearm() {}

 private:
  bool must_send_;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
  uint64_t last_time_ = 0;
};

}  // namespace perf
