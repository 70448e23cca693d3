// What the two ends tell each other, in this order, and the result. Each is one line of JSON.
#pragma once

#include <map>
#include <string>

#include "apps/perf/adapter.hpp"

namespace perf {

struct Hello {
  std::map<std::string, std::string> options;
};

struct PortUp {
  uint32_t largest_mtu = 0;
};

struct Ready {
  bool ready = true;
};

// An Address for each side comes here, and Ready again.

struct Figures {
  uint64_t iters = 0;
  double seconds = 0;
  double p50_us = 0;
  double p99_us = 0;
  double p999_us = 0;
  double min_us = 0;
  double mean_us = 0;
  double max_us = 0;
  bool is_inline = false;
};

struct Bin {
  double below_us = 0;
  uint64_t count = 0;
};

// From each end that has clients.
struct Finished {
  Figures figures;
  std::vector<Bin> histogram;
  std::vector<uint64_t> iterations;  // of each lcore, with its warm-up
};

struct Checked {
  uint64_t messages = 0;
};

// All from the first Ready to here comes again for each size.

struct Closed {
  bool closed = true;
};

// May take the place of any other.
struct Abort {
  std::string error;
};

template <class Message>
std::string encode(const Message& message);
// Fails the run if the line is not this kind of message.
template <class Message>
Message decode(const std::string& line);
void fail_if_abort(const std::string& line);

struct Result {
  std::string device;
  uint32_t mtu = 0;
  uint32_t size = 0;
  Figures figures;
  std::vector<Bin> histogram;
  double mmsg_per_s = 0;
  double gbyte_per_s = 0;
  bool verified = false;
};

std::string result_json(const Options& options, std::span<const Result> results);
std::string failure_json(const Options& options, const std::string& error);

}  // namespace perf
