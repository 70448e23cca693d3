// Steps the sides that this process holds, and watches over them.
#pragma once

#include <functional>

#include "apps/perf/channel.hpp"
#include "apps/perf/messages.hpp"

namespace perf {

// How long a peer or a device may show no sign of life. Large buffers take time to set up and fill.
Clock::duration patience(const Options& options);

class Runner {
 public:
  // `watch` is called every few milliseconds, and may fail the run.
  Runner(const Options& options, std::vector<Side*> sides, bool shares_cpu,
         std::function<void()> watch);

  // Warms up, then times the client, which is the first side.
  Figures measure();
  // Fails if the side stops getting on.
  void finish(const Side& side);
  void run_until(const std::function<bool()>& over);

 private:
  // Returns early when `side` is done.
  void run_slice(const Side* side);
  void nap_if_peer_is_away(uint64_t now);

  const Options& options_;
  const std::vector<Side*> sides_;
  const bool shares_cpu_;
  const std::function<void()> watch_;
  const bool answers_are_prompt_;
  uint64_t last_finished_ = 0;
  uint64_t nap_time_ = 0;
};

}  // namespace perf
