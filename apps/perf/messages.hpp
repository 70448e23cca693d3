// What the two ends tell each other, in this order, and the result. Each is one line of JSON.
#pragma once

#include <map>
#include <string>

#include "apps/perf/side.hpp"

namespace perf {

struct Hello {
  std::map<std::string, std::string> options;
};

struct PortUp {
  uint32_t largest_mtu = 0;
};

// An Address comes here.

struct Ready {
  bool ready = true;
};

struct Figures {
  double seconds = 0;
  double p50_us = 0;
  double p99_us = 0;
};

// The client's has the figures; the server's follows.
struct Finished {
  Figures figures;
  uint64_t checked = 0;
};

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
  Figures figures;
  double mmsg_per_s = 0;
  double gbyte_per_s = 0;
  bool verified = false;
};

std::string result_json(const Options& options, const Result& result);
std::string failure_json(const Options& options, const std::string& error);

}  // namespace perf
