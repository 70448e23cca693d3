// What the user sees: progress on standard error, and the result on standard output.
#pragma once

#include "apps/perf/channel.hpp"
#include "apps/perf/messages.hpp"

namespace perf {

// Silent for the first two seconds.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  ~Progress();

  void show(uint64_t finished, uint64_t total);

 private:
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_ = start_ + std::chrono::seconds(2);
  bool line_is_open_ = false;
};

// Prints each row of a table as it comes, and JSON at the end.
class Report {
 public:
  explicit Report(const Options& options) : options_(options) {}

  void add(const Result& result);
  void finish() const;

 private:
  const Options& options_;
  std::vector<Result> results_;
};

void print_failure(const Options& options, const std::string& error);

}  // namespace perf
