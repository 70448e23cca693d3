// rdmadev-mad: asks an InfiniBand subnet about its nodes, ports, counters and SA tables.
#include <unistd.h>

#include <csignal>

#include "apps/common/command_line.hpp"
#include "apps/common/eal.hpp"
#include "apps/common/failure.hpp"
#include "apps/mad/queries.hpp"

namespace mad {
namespace {

constexpr size_t max_hops = 63;

struct Options {
  std::vector<std::string> queries;
  std::string dev = "emu_mlx5,link=ib";
  Subject subject;
  Patience patience;
  bool json = false;
  bool serve = false;
  std::vector<std::string> eal;
};

void add_subject_options(CLI::App& parser, Subject& subject) {
  auto* lid = parser.add_option("--lid", subject.target.lid, "Ask the node with this LID")
                  ->check(CLI::Range(1, 0xbfff).description(""));
  parser.add_option("--route", subject.target.route, "Ask the node behind these ports, as in 1,17")
      ->type_name("PORTS")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(1, 254).description(""))
      ->excludes(lid);
  parser.add_option("--node-port", subject.port, "The node's port (the one that is reached)")
      ->check(CLI::Range(0, 254).description(""));
  parser.add_option("--m-key", subject.target.m_key, "The node's M_Key (0)");
}

Options parse_options(int argc, char** argv) {
  Options options;
  CLI::App parser("Asks an InfiniBand subnet about its nodes, ports, counters and SA tables.",
                  "rdmadev-mad");
  std::vector<std::string> names;
  std::string footer = "Queries (without --lid or --route, the node is the device itself):";
  for (const Query& query : queries()) {
    names.emplace_back(query.name);
    footer += fmt::format("\n  {:<10}{}", query.name, query.summary);
  }
  parser.footer(footer);
  parser.add_option("QUERY", options.queries, "Any of the queries below")
      ->check(CLI::IsMember(names).description(""));
  parser.add_option("--dev", options.dev, "The device (emu_mlx5,link=ib)")->type_name("SPEC");
  add_subject_options(parser, options.subject);
  parser.add_option("--timeout-ms", options.patience.timeout_ms, "For each try (1000)")
      ->check(CLI::Range(1, 3'600'000).description(""));
  parser.add_option("--retries", options.patience.retries, "More tries after the first (3)")
      ->check(CLI::Range(0, 1000).description(""));
  parser.add_option("--wait", options.patience.port_wait_s, "For the link and its manager (30)")
      ->type_name("SECONDS")
      ->check(CLI::Range(0, 86400).description(""));
  parser.add_flag("--json", options.json, "Print one JSON object, with a key for each query");
  parser.add_flag("--serve", options.serve, "Then answer the subnet until SIGINT or SIGTERM");
  options.eal = app::parse_command_line(parser, argc, argv, [&] {
    if (options.queries.empty() && !options.serve) {
      app::fail("give a query, such as node, or --serve");
    }
    if (options.subject.target.route.size() > max_hops) {
      app::fail("--route has at most {} hops", max_hops);
    }
  });
  return options;
}

// A node chooses its own description, which may hold any bytes.
std::string as_json(const Json& value) {
  return value.dump(-1, ' ', true, Json::error_handler_t::replace);
}

void print_record(const Json& record) {
  for (const auto& [name, value] : record.items()) {
    const std::string text = as_json(value);
    fmt::print("  {:<24}{}\n", name, value.is_string() ? text.substr(1, text.size() - 2) : text);
  }
}

void print_answer(std::string_view query, const Json& answer) {
  if (answer.is_object()) {
    fmt::print("{}\n", query);
    print_record(answer);
  } else if (answer.empty()) {
    fmt::print("{}: no records\n", query);
  } else {
    for (size_t index = 0; index < answer.size(); ++index) {
      fmt::print("{} {} of {}\n", query, index + 1, answer.size());
      print_record(answer[index]);
    }
  }
}

volatile std::sig_atomic_t interrupted = 0;

void serve(const app::Device& device) {
  for (const int signal : {SIGINT, SIGTERM}) {
    (void)std::signal(signal, [](int) { interrupted = 1; });
  }
  fmt::print(stderr, "rdmadev-mad: answering the subnet on {}\n", device.info().name);
  while (interrupted == 0) {
    rdmadev_progress(device.handle());
    for (rdmadev_event event{}; rdmadev_get_event(device.handle(), &event) == 0;) {
      if (event.type == RDMADEV_EVENT_DEVICE_FATAL) {
        app::fail("{} has failed, and was stopped", device.info().name);
      }
    }
    usleep(100);
  }
}

void run(const Options& options) {
  const app::Eal eal({.program = "rdmadev-mad", .words = options.eal, .devices = {options.dev}});
  eal.unpin();
  app::Device device(options.dev);
  Client client(device, options.patience);
  Json answers = Json::object();
  for (const std::string& name : options.queries) {
    answers[name] = std::ranges::find(queries(), name, &Query::name)->run(client, options.subject);
    if (!options.json) {
      print_answer(name, answers[name]);
    }
  }
  if (options.json) {
    fmt::print("{}\n", as_json(answers));
  }
  if (std::fflush(stdout) != 0) {
    app::fail("cannot write the answer: {}", std::strerror(errno));
  }
  if (options.serve) {
    serve(device);
  }
  device.close();
}

}  // namespace
}  // namespace mad

int main(int argc, char** argv) try {
  mad::run(mad::parse_options(argc, argv));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rdmadev-mad: %s\n", error.what());
  return 1;
}
