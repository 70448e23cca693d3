// Prints progress, results and failures.
#include "apps/perf/report.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "apps/perf/catalog.hpp"

namespace perf {
namespace {

std::string placement(const Options& options, const Result& result) {
  if (options.dev.empty()) {
    return options.test->has(Test::bare_wire) ? "two processes, bare memif"
                                              : "two processes, an emulated HCA each, memif";
  }
  return result.device + (options.listen || !options.peer.empty() ? "" : ", looped back");
}

std::string_view meaning_of_times(const Test& test) {
  if (test.has(Test::ping_pong)) {
    return "half a round trip";
  }
  return test.has(Test::latency) ? "a round trip" : "a burst's, queueing included";
}

}  // namespace

void Progress::show(uint64_t finished, uint64_t total) {
  const auto now = Clock::now();
  if (now < next_) {
    return;
  }
  line_is_open_ = isatty(STDERR_FILENO) != 0;
  next_ = now + std::chrono::seconds(line_is_open_ ? 1 : 5);
  fmt::print(stderr, "{} of {} iterations ({}%) in {} s{}", finished, total, 100 * finished / total,
             (now - start_) / std::chrono::seconds(1), line_is_open_ ? '\r' : '\n');
}

Progress::~Progress() {
  if (line_is_open_) {
    std::fputs("\033[K", stderr);
  }
}

void print_result(const Options& options, const Result& result) {
  if (options.json) {
    fmt::print("{}\n", result_json(options, result));
    return;
  }
  fmt::print("{}: {}; MTU {}; times are {}\n", options.test->name, placement(options, result),
             result.mtu, meaning_of_times(*options.test));
  fmt::print("{:>11}{:>11}{:>6}{:>12}{:>12}{:>10}{:>9}{:>8}{:>10}\n", "bytes", "iters", "QPs",
             "p50 us", "p99 us", "Mmsg/s", "GB/s", "errors", "verified");
  fmt::print("{:>11}{:>11}{:>6}{:>12.2f}{:>12.2f}{:>10.3f}{:>9.3f}{:>8}{:>10}\n", options.size,
             options.iters, options.qps, result.figures.p50_us, result.figures.p99_us,
             result.mmsg_per_s, result.gbyte_per_s, 0, result.verified ? "yes" : "no");
}

void print_failure(const Options& options, const std::string& error) {
  fmt::print(stderr, "rdmadev-perf: {}\n", error);
  if (options.json) {
    fmt::print("{}\n", failure_json(options, error));
  }
}

}  // namespace perf
