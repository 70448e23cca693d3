// All that is JSON.
#include "apps/perf/messages.hpp"

#include <nlohmann/json.hpp>

#include "apps/perf/catalog.hpp"

namespace traffic {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Listener, gid, port, datagram_port)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Address, pattern_seed, gid, mac, lid, psn, max_reads, send_qpns,
                                   receive_qpns, idle_qpns, srq_number, slots, slots_key,
                                   credit_qpn, credits, credits_key, listener)

}  // namespace traffic

namespace perf {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Hello, options)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PortUp, largest_mtu)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Ready, ready)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Figures, iters, seconds, p50_us, p99_us, p999_us, min_us,
                                   mean_us, max_us, is_inline)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Bin, below_us, count)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finished, figures, histogram, iterations)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Checked, messages)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Closed, closed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Abort, error)

namespace {

using nlohmann::json;

// An error may quote bytes that are not UTF-8.
std::string dump(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

// Text from the peer goes to a terminal.
json parse_printable(const std::string& line) {
  return json::parse(line, [](int, json::parse_event_t, json& value) {
    if (value.is_string()) {
      std::ranges::replace_if(
          value.get_ref<std::string&>(), [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
    }
    return true;
  });
}

json describe(const Options& options) {
  return {{"test", options.test->name}, {"size", options.size},     {"iters", options.iters},
          {"qps", options.qps},         {"lcores", options.lcores}, {"bidir", options.bidir},
          {"link", options.link()}};
}

json describe(const Options& options, const Result& result) {
  json object = describe(options);
  object.update(result.figures);
  object.erase("is_inline");
  object.update({{"device", result.device},
                 {"mtu", result.mtu},
                 {"size", result.size},
                 {"mmsg_per_s", result.mmsg_per_s},
                 {"gbyte_per_s", result.gbyte_per_s},
                 {"inline", result.figures.is_inline},
                 {"errors", 0},
                 {"verified", result.verified}});
  if (options.gigabits) {
    object["gbit_per_s"] = 8 * result.gbyte_per_s;
  }
  if (options.test->has(Test::connects)) {
    object["connections_per_s"] = result.mmsg_per_s * 1e6;
  }
  if (options.histogram) {
    object["histogram"] = result.histogram;
  }
  return object;
}

}  // namespace

template <class Message>
std::string encode(const Message& message) {
  return dump(message);
}

template <class Message>
Message decode(const std::string& line) {
  try {
    return parse_printable(line).get<Message>();
  } catch (const json::exception& error) {
    fail("the other end is not this version of rdmadev-perf: {}", error.what());
  }
}

void fail_if_abort(const std::string& line) {
  if (json::parse(line, nullptr, false).contains("error")) {
    fail("at the other end: {}", decode<Abort>(line).error);
  }
}

#define PERF_MESSAGE(Message)                  \
  template std::string encode(const Message&); \
  template Message decode(const std::string&)
PERF_MESSAGE(Hello);
PERF_MESSAGE(PortUp);
PERF_MESSAGE(Address);
PERF_MESSAGE(Ready);
PERF_MESSAGE(Finished);
PERF_MESSAGE(Checked);
PERF_MESSAGE(Closed);
template std::string encode(const Abort&);

std::string result_json(const Options& options, std::span<const Result> results) {
  if (!options.all_sizes) {
    return dump(describe(options, results.front()));
  }
  json object = {{"test", options.test->name},
                 {"link", options.link()},
                 {"errors", 0},
                 {"verified", std::ranges::all_of(results, &Result::verified)}};
  for (const Result& result : results) {
    object["sizes"].push_back(describe(options, result));
  }
  return dump(object);
}

std::string failure_json(const Options& options, const std::string& error) {
  json object = describe(options);
  for (const char* figure : {"p50_us", "p99_us", "p999_us", "min_us", "mean_us", "max_us",
                             "mmsg_per_s", "gbyte_per_s"}) {
    object[figure] = nullptr;
  }
  object.update({{"errors", 1}, {"error", error}, {"verified", false}});
  return dump(object);
}

}  // namespace perf
