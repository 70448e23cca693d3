// The polling loop.
#include "apps/perf/runner.hpp"

#include <rte_cycles.h>
#include <sched.h>

#include <thread>

#include "apps/perf/catalog.hpp"
#include "apps/perf/failure.hpp"
#include "apps/perf/report.hpp"

namespace perf {
namespace {

constexpr unsigned steps_between_clock_reads = 64;
constexpr unsigned slices_per_second = 200;
constexpr uint64_t slowest_bytes_per_second = 16 << 20;

}  // namespace

Clock::duration patience(const Options& options) {
  // The messages of all QPs share the link, so they may all end together.
  const uint64_t bytes = uint64_t{options.size} * options.qps;
  return std::chrono::seconds(options.timeout_s + bytes / slowest_bytes_per_second);
}

Runner::Runner(const Options& options, std::vector<Side*> sides, bool shares_cpu,
               std::function<void()> watch)
    : options_(options),
      sides_(std::move(sides)),
      shares_cpu_(shares_cpu),
      watch_(std::move(watch)),
      answers_are_prompt_(sides_.size() == 1 && options.test->has(Test::latency) &&
                          options.size <= 4096) {}

// On a busy host two spinning ends seldom run at the same time, and each round trip costs them a
// time slice. The scheduler runs one that has slept as soon as it wakes.
void Runner::nap_if_peer_is_away(uint64_t now) {
  const Side& side = *sides_.front();
  if (side.finished() != last_finished_ || side.done()) {
    last_finished_ = side.finished();
    nap_time_ = now + rte_get_tsc_hz() / 4000;
  } else if (now > nap_time_) {
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
}

void Runner::run_slice(const Side* side) {
  const uint64_t end = rte_rdtsc() + rte_get_tsc_hz() / slices_per_second;
  do {
    for (unsigned step = 0; step < steps_between_clock_reads; ++step) {
      if (side != nullptr && side->done()) {
        return;
      }
      for (Side* each : sides_) {
        each->step();
      }
    }
    if (shares_cpu_) {
      sched_yield();
    } else if (answers_are_prompt_) {
      nap_if_peer_is_away(rte_rdtsc());
    }
  } while (rte_rdtsc() < end);
  watch_();
}

void Runner::run_until(const std::function<bool()>& over) {
  while (!over()) {
    run_slice(nullptr);
  }
}

void Runner::finish(const Side& side) {
  Progress progress;
  const uint64_t warm_up = options_.warm_up();
  auto last_advance = Clock::now();
  while (!side.done()) {
    const uint64_t before = side.finished();
    run_slice(&side);
    if (side.finished() != before) {
      last_advance = Clock::now();
    } else if (Clock::now() > last_advance + patience(options_)) {
      fail("traffic has stalled: nothing has completed for {} s (see --timeout)",
           patience(options_) / std::chrono::seconds(1));
    }
    progress.show(std::max(side.finished(), warm_up) - warm_up, options_.iters);
  }
}

Figures Runner::measure() {
  Side& client = *sides_.front();
  client.aim(options_.warm_up());
  finish(client);
  client.times().clear();

  const auto start = Clock::now();
  const uint64_t first_tick = rte_rdtsc();
  client.aim(options_.iters);
  finish(client);
  const auto ticks = static_cast<double>(rte_rdtsc() - first_tick);
  const double seconds = std::chrono::duration<double>(Clock::now() - start).count();

  const double us_per_tick = 1e6 * seconds / ticks / options_.test->messages_per_iteration();
  return {.seconds = seconds,
          .p50_us = client.times().percentile(0.5) * us_per_tick,
          .p99_us = client.times().percentile(0.99) * us_per_tick};
}

}  // namespace perf
