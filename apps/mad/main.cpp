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
constexpr unsigned last_port = 254;
constexpr unsigned last_unicast_lid = 0xbfff;

struct Options {
  std::vector<std::string> queries;
  std::string dev = "emu_mlx5,link=ib";
  Subject subject;
  Patience patience;
  bool json = false;
  bool serve = false;
  std::vector<std::string> eal;
};

// What is still to be read once CLI11 has sorted the words.
struct Words {
  std::vector<std::string> positional;
  std::optional<std::string> route;
  bool is_direct = false;
};

uint64_t number_between(std::string_view what, const std::string& word, uint64_t least,
                        uint64_t most) {
  const std::optional<uint64_t> number = rdmadev::parse_quantity(word);
  if (!number || *number < least || *number > most) {
    app::fail("{} is a number from {} to {}, not '{}'", what, least, most, word);
  }
  return *number;
}

// smpquery writes a route with a 0 in front, for the local node.
std::vector<unsigned> parse_route(const std::string& text) {
  std::vector<std::string> hops = CLI::detail::split(text, ',');
  if (rdmadev::parse_quantity(hops.front()) == 0) {
    hops.erase(hops.begin());
  }
  if (hops.size() > max_hops) {
    app::fail("--route has at most {} hops", max_hops);
  }
  std::vector<unsigned> route;
  route.reserve(hops.size());
  for (const std::string& hop : hops) {
    route.push_back(number_between("each port of --route", hop, 1, last_port));
  }
  return route;
}

std::string query_named(const std::string& word) {
  static const std::map<std::string, std::string> smpquery_names = {
      {"nodeinfo", "node"}, {"ni", "node"},       {"nodedesc", "node"},
      {"nd", "node"},       {"portinfo", "port"}, {"pi", "port"}};
  std::string name = CLI::detail::to_lower(word);
  if (const auto found = smpquery_names.find(name); found != smpquery_names.end()) {
    return found->second;
  }
  if (std::ranges::find(queries(), name, &Query::name) == queries().end()) {
    std::vector<std::string> names;
    for (const Query& query : queries()) {
      names.emplace_back(query.name);
    }
    app::fail("'{}' is not a query{}", word, app::suggest_nearest(name, names));
  }
  return name;
}

// "QUERY... [LID | ROUTE] [PORT]", as smpquery takes them.
void read_words(Words words, Options& options) {
  Target& target = options.subject.target;
  std::vector<std::string> numbers;
  for (const std::string& word : words.positional) {
    if (!word.empty() && std::isdigit(static_cast<unsigned char>(word[0])) != 0) {
      numbers.push_back(word);
    } else {
      options.queries.push_back(query_named(word));
    }
  }
  if (numbers.size() > 2 || (!numbers.empty() && (target.lid != 0 || words.route)) ||
      (numbers.size() == 2 && options.subject.port)) {
    app::fail("give one node and one port: as words, or by --lid, --route and --node-port");
  }
  if (words.is_direct && numbers.empty() && !words.route) {
    app::fail("-D needs a route, such as 0,1,17");
  }
  if (!numbers.empty() && (words.is_direct || numbers[0].find(',') != std::string::npos)) {
    words.route = numbers[0];
  } else if (!numbers.empty()) {
    target.lid = number_between("a LID", numbers[0], 1, last_unicast_lid);
  }
  if (numbers.size() == 2) {
    options.subject.port = number_between("a port", numbers[1], 0, last_port);
  }
  if (words.route) {
    target.route = parse_route(*words.route);
  }
}

void add_subject_options(CLI::App& parser, Subject& subject, Words& words) {
  auto* lid = parser.add_option("--lid", subject.target.lid, "Ask the node with this LID")
                  ->check(CLI::Range(1U, last_unicast_lid).description(""));
  parser
      .add_option("--route", words.route, "Ask the node behind these ports, as in 1,17 or 0,1,17")
      ->type_name("PORTS")
      ->excludes(lid);
  parser
      .add_flag("-D,--Direct", words.is_direct, "The word after the queries is a route, not a LID")
      ->excludes(lid);
  parser.add_option("--node-port", subject.port, "The node's port (the one that is reached)")
      ->check(CLI::Range(0U, last_port).description(""));
  parser.add_option("--m-key", subject.target.m_key, "The node's M_Key (0)");
}

Options parse_options(int argc, char** argv) {
  Options options;
  CLI::App parser("Asks an InfiniBand subnet about its nodes, ports, counters and SA tables.",
                  "rdmadev-mad");
  Words words;
  std::string footer = "Queries (without --lid or --route, the node is the device itself):";
  for (const Query& query : queries()) {
    footer += fmt::format("\n  {:<10}{}", query.name, query.summary);
  }
  parser.footer(footer);
  parser.add_option(
      "QUERY", words.positional,
      "Any of the queries below; then, as for smpquery, a LID or a route, and a port");
  parser.add_option("--dev", options.dev, "The device (emu_mlx5,link=ib)")->type_name("SPEC");
  add_subject_options(parser, options.subject, words);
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
    read_words(words, options);
    if (options.queries.empty() && !options.serve) {
      app::fail("give a query, such as node, or --serve");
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
