// Steps the sides that one lcore holds, and watches over them.
#pragma once

#include <functional>

#include "apps/perf/channel.hpp"
#include "apps/perf/messages.hpp"

namespace perf {

// How long a peer or a device may show no sign of life. Large buffers take time to set up and fill.
Clock::duration patience(const Options& options);

struct Timing {
  uint64_t iterations = 0;
  Clock::time_point start, end;
  app::Histogram times;
  double us_per_tick = 0;
};

class Runner {
 public:
  // `watch` is called every few milliseconds, and may fail the run.
  Runner(const Options& options, std::vector<Side*> sides, bool shares_cpu, bool shows_progress,
         std::function<void()> watch);

  // These two are for the client, which is the first side. --duration overrides the iterations.
  void warm_up();
  Timing measure(uint64_t iterations);
  // Fails if the side stops getting on.
  void finish(const Side& side, const std::function<void()>& show_progress = [] {});
  // The first asks every few milliseconds, and the second at once.
  void run_until(const std::function<bool()>& over);
  void step_until(const std::function<bool()>& over);

 private:
  template <class Over>
  void run_slice(const Over& over);
  void nap_if_peer_is_away(uint64_t now);
  uint64_t run_iterations(uint64_t iterations);
  uint64_t run_for_duration();

  const Options& options_;
  const std::vector<Side*> sides_;
  const bool shares_cpu_;
  const bool shows_progress_;
  const std::function<void()> watch_;
  const bool answers_are_prompt_;
  uint64_t last_finished_ = 0;
  uint64_t nap_time_ = 0;
};

}  // namespace perf
