// Prints progress, results and failures.
#include "apps/perf/report.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "apps/perf/catalog.hpp"

namespace perf {
namespace {

std::string placement(const Options& options, const Result& result) {
  if (options.dev.empty()) {
    return options.test->has(Test::bare_wire)
               ? "two processes, bare memif"
               : fmt::format("two processes, an emulated {} each, {}", options.emu, options.via);
  }
  return fmt::format("{}, {}", result.device, options.link());
}

std::string_view meaning_of_times(const Test& test) {
  if (test.has(Test::connects)) {
    return "a connection's, queueing included";
  }
  if (test.has(Test::ping_pong)) {
    return "half a round trip";
  }
  return test.has(Test::latency) ? "a round trip" : "a burst's, queueing included";
}

void print_heading(const Options& options, const Result& result) {
  fmt::print("{}: {}; MTU {}; {}{}times are {}\n", options.test->name, placement(options, result),
             result.mtu,
             options.lcores == 1 ? "" : fmt::format("{} lcores an end; ", options.lcores),
             options.bidir ? "the sum of both directions; " : "", meaning_of_times(*options.test));
  fmt::print("{:>10} {:>10} {:>5} {:>8} {:>8} {:>8} {:>8} {:>8} {:>8} {:>8} {:>8} {:>6} {:>8}\n",
             "bytes", "iters", "QPs", "min us", "p50 us", "mean us", "p99 us", "p99.9 us", "max us",
             "Mmsg/s", options.gigabits ? "Gb/s" : "GB/s", "inline", "verified");
}

void print_row(const Options& options, const Result& result) {
  const Figures& figures = result.figures;
  fmt::print("{:>10} {:>10} {:>5} {:>8.2f} {:>8.3f} {:>8.3f} {:>6} {:>8}\n", result.size,
             figures.iters, options.qps,
             fmt::join(std::array{figures.min_us, figures.p50_us, figures.mean_us, figures.p99_us,
                                  figures.p999_us, figures.max_us},
                       " "),
             result.mmsg_per_s, (options.gigabits ? 8 : 1) * result.gbyte_per_s,
             figures.is_inline ? "yes" : "no", result.verified ? "yes" : "no");
  if (options.test->has(Test::connects)) {
    fmt::print("{:.0f} connections a second\n", result.mmsg_per_s * 1e6);
  }
}

void print_histogram(const std::vector<Bin>& bins) {
  constexpr uint64_t widest_bar = 40;
  const uint64_t most = std::ranges::max(bins, {}, &Bin::count).count;
  const auto total = static_cast<double>(std::transform_reduce(
      bins.begin(), bins.end(), uint64_t{0}, std::plus{}, std::mem_fn(&Bin::count)));
  fmt::print("\n{:>11}{:>11}{:>10}\n", "below us", "count", "so far");
  uint64_t seen = 0;
  for (const auto [below_us, count] : bins) {
    seen += count;
    if (count != 0) {
      fmt::print("{:>11.3f}{:>11}{:>9.3f}%  {}\n", below_us, count,
                 100 * static_cast<double>(seen) / total,
                 std::string((widest_bar * count + most - 1) / most, '#'));
    }
  }
}

void print_csv(const Options& options, const Result& result, bool first) {
  if (options.histogram) {
    fmt::print("{}", first ? "test,size,below_us,count,link\n" : "");
    for (const auto [below_us, count] : result.histogram) {
      fmt::print("{},{},{:.6g},{},{}\n", options.test->name, result.size, below_us, count,
                 options.link());
    }
    return;
  }
  if (first) {
    fmt::print(
        "test,size,iters,qps,seconds,p50_us,p99_us,mmsg_per_s,gbyte_per_s,errors,verified,link,"
        "min_us,mean_us,p999_us,max_us,inline{}\n",
        options.gigabits ? ",gbit_per_s" : "");
  }
  const Figures& figures = result.figures;
  fmt::print(
      "{},{},{},{},{:.6g},{:.6g},{:.6g},{:.6g},{:.6g},0,{},{},{:.6g},{:.6g},{:.6g},{:.6g},{}{}\n",
      options.test->name, result.size, figures.iters, options.qps, figures.seconds, figures.p50_us,
      figures.p99_us, result.mmsg_per_s, result.gbyte_per_s, result.verified, options.link(),
      figures.min_us, figures.mean_us, figures.p999_us, figures.max_us, figures.is_inline,
      options.gigabits ? fmt::format(",{:.6g}", 8 * result.gbyte_per_s) : "");
}

void flush_output() {
  if (std::fflush(stdout) != 0) {
    fail("cannot write the result: {}", std::strerror(errno));
  }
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

void Report::add(const Result& result) {
  const bool first = results_.empty();
  results_.push_back(result);
  if (options_.csv) {
    print_csv(options_, result, first);
  } else if (!options_.json) {
    if (first || options_.histogram) {
      print_heading(options_, result);
    }
    print_row(options_, result);
    if (!result.histogram.empty()) {
      print_histogram(result.histogram);
    }
  }
  flush_output();
}

void Report::finish() const {
  if (options_.json) {
    fmt::print("{}\n", result_json(options_, results_));
  }
  flush_output();
}

void print_failure(const Options& options, const std::string& error) {
  fmt::print(stderr, "rdmadev-perf: {}\n", error);
  if (options.json) {
    fmt::print("{}\n", failure_json(options, error));
  }
}

}  // namespace perf
