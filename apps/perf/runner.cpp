// The polling loop.
#include "apps/perf/runner.hpp"

#include <rte_cycles.h>
#include <sched.h>
#include <unistd.h>

#include "apps/perf/catalog.hpp"
#include "apps/perf/report.hpp"

namespace perf {
namespace {

constexpr unsigned steps_between_clock_reads = 64;
constexpr unsigned slices_per_second = 200;
constexpr uint64_t slowest_bytes_per_second = 16 << 20;

}  // namespace

Clock::duration patience(const Options& options) {
  // The messages of all QPs share the link, so they may all end together.
  const uint64_t bytes = uint64_t{options.size} * options.qps * options.lcores;
  return std::chrono::seconds(options.timeout_s + bytes / slowest_bytes_per_second);
}

Runner::Runner(const Options& options, std::vector<Side*> sides, bool shares_cpu,
               bool shows_progress, std::function<void()> watch)
    : options_(options),
      sides_(std::move(sides)),
      shares_cpu_(shares_cpu),
      shows_progress_(shows_progress),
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
    usleep(20);
  }
}

template <class Over>
void Runner::run_slice(const Over& over) {
  const uint64_t end = rte_rdtsc() + rte_get_tsc_hz() / slices_per_second;
  do {
    for (unsigned step = 0; step < steps_between_clock_reads; ++step) {
      if (over()) {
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
    run_slice([] { return false; });
  }
}

void Runner::step_until(const std::function<bool()>& over) {
  while (!over()) {
    run_slice(over);
  }
}

void Runner::finish(const Side& side, const std::function<void()>& show_progress) {
  auto last_advance = Clock::now();
  while (!side.done()) {
    const uint64_t before = side.finished();
    run_slice([&] { return side.done(); });
    if (side.finished() != before) {
      last_advance = Clock::now();
    } else if (Clock::now() > last_advance + patience(options_)) {
      fail("traffic has stalled: nothing has completed for {} s (see --timeout)",
           patience(options_) / std::chrono::seconds(1));
    }
    if (shows_progress_) {
      show_progress();
    }
  }
}

void Runner::warm_up() {
  Side& client = *sides_.front();
  client.aim(options_.warm_up());
  finish(client);
  client.times().clear();
}

uint64_t Runner::run_iterations(uint64_t iterations) {
  Side& client = *sides_.front();
  const uint64_t before = client.finished();
  Progress progress;
  client.aim(iterations);
  finish(client, [&] { progress.show(client.finished() - before, iterations); });
  return iterations;
}

// In batches, each sized by the rate so far and long enough that the gap after it does not count.
uint64_t Runner::run_for_duration() {
  using Seconds = std::chrono::duration<double>;
  constexpr double longest_batch_s = 0.5;
  Side& client = *sides_.front();
  const auto start = Clock::now();
  Progress progress;
  uint64_t done = 0;
  // Less than a burst on each QP would measure something else.
  const auto least =
      static_cast<double>(options_.qps == 1 ? 1
                                            : std::clamp<uint64_t>(options_.warm_up(), options_.qps,
                                                                   uint64_t{32} * options_.qps));
  for (double batch = least;;) {
    client.aim(static_cast<uint64_t>(batch));
    finish(client);
    done += static_cast<uint64_t>(batch);
    const double spent = Seconds(Clock::now() - start).count();
    if (spent >= options_.duration_s) {
      return done;
    }
    const double next_s =
        std::min({1.02 * options_.duration_s - spent, 8 * spent, longest_batch_s});
    batch = std::max(least, next_s * static_cast<double>(done) / spent);
    watch_();
    if (shows_progress_) {
      progress.show(done,
                    static_cast<uint64_t>(static_cast<double>(done) * options_.duration_s / spent));
    }
  }
}

Timing Runner::measure(uint64_t iterations) {
  const auto start = Clock::now();
  const uint64_t first_tick = rte_rdtsc();
  iterations = options_.duration_s != 0 ? run_for_duration() : run_iterations(iterations);
  const auto ticks = static_cast<double>(rte_rdtsc() - first_tick);
  const auto end = Clock::now();
  return {iterations, start, end, sides_.front()->times(),
          std::chrono::duration<double, std::micro>(end - start).count() / ticks};
}

}  // namespace perf
