// Parses the command line. The second and third names of an option are perftest's.
#include "apps/perf/options.hpp"

#include <algorithm>

#include "apps/common/command_line.hpp"
#include "apps/perf/catalog.hpp"
#include "apps/perf/option_rules.hpp"

namespace perf {
namespace {

constexpr uint64_t max_size = 1 << 30;
constexpr uint64_t max_iters = 1'000'000'000'000;
constexpr uint32_t max_qps = 16384;
constexpr uint64_t default_connections = 1000;
constexpr uint32_t default_datagram_size = 1024;
constexpr unsigned lossy_qp_timeout = 14;

const std::map<std::string, Srq> srq_names = {{"basic", Srq::basic}, {"xrc", Srq::xrc}};

std::string list_tests() {
  std::string text = "Tests:\n";
  for (const Test& test : catalog()) {
    text += fmt::format("  {:<14}{}\n", test.name, test.summary);
  }
  return text +
         "\nWith no --dev it starts both ends: two processes, each with an emulated HCA.\n"
         "As with perftest, -d SPEC waits for the other end, and -d SPEC HOST connects to it.\n"
         "Options for DPDK's EAL go first, and end with --.";
}

// What is read once CLI11 has sorted the words.
struct Words {
  std::string test;
  std::string srq;
  std::string connection = "RC";
  std::string host;
  std::string perftest_device;
};

// write-bw, write_bw and ib_write_bw are the same.
const Test& test_named(const std::string& word) {
  std::string name = word.substr(word.starts_with("ib_") ? 3 : 0);
  std::ranges::replace(name, '_', '-');
  const auto found = std::ranges::find(catalog(), name, &Test::name);
  if (found == catalog().end()) {
    std::vector<std::string> names;
    for (const Test& test : catalog()) {
      names.emplace_back(test.name);
    }
    fail("{} is not a test{}", word, app::suggest_nearest(name, names));
  }
  return *found;
}

std::string refuse_empty(const std::string& text) { return text.empty() ? "is empty" : ""; }

// The device checks the values.
std::string check_fault_keys(const std::string& faults) {
  std::istringstream items(faults);
  for (std::string item; std::getline(items, item, ',');) {
    const std::string key = item.substr(0, item.find('='));
    if (!std::set<std::string>{"drop", "dup", "reorder", "corrupt", "seed"}.contains(key)) {
      return fmt::format("'{}' is not one of drop, dup, reorder, corrupt and seed", key);
    }
  }
  return {};
}

void add_traffic_options(CLI::App& app, Options& options) {
  app.add_option("-s,--size", options.size, "Bytes in a message, from 0 to 1G; takes K, M and G")
      ->check(CLI::Range(uint64_t{0}, max_size).description(""))
      ->type_name("BYTES");
  app.add_flag("-a,--all-sizes,--all", options.all_sizes, "Each power of two from 2 bytes to 8M")
      ->excludes("--size");
  app.add_option("-n,--iters", options.iters, "Messages to time, over all QPs")
      ->check(CLI::Range(uint64_t{1}, max_iters).description(""));
  app.add_option("-D,--duration", options.duration_s, "Time messages for this long, at each size")
      ->type_name("SECONDS")
      ->check([](const std::string& text) {
        const double seconds = std::strtod(text.c_str(), nullptr);
        return seconds >= 0.001 && seconds <= 86400 ? ""
                                                    : text + " is not from 0.001 to 86400 seconds";
      })
      ->excludes("--iters");
  app.add_option("-q,--qps,--qp", options.qps, "Queue pairs that share an lcore's messages (1)")
      ->check(CLI::Range(1U, max_qps).description(""));
  app.add_option("--idle-qps", options.idle_qps, "More connected queue pairs, which carry nothing")
      ->check(CLI::Range(0U, max_qps).description(""));
  app.add_option("--lcores", options.lcores, "Threads at each end, each with its own queues (1)")
      ->check(CLI::Range(1, 16).description(""));
  app.add_flag("-b,--bidir,--bidirectional", options.bidir,
               "Bandwidth tests: both directions at once");
  app.add_option("-t,--depth,--tx-depth", options.depth,
                 "Messages in flight on a QP, at most (256)")
      ->check(CLI::Range(1, 4096).description(""));
  app.add_option("-m,--mtu", options.mtu, "Path MTU (the largest that both ports have)")
      ->check(CLI::IsMember({256, 512, 1024, 2048, 4096}));
  app.add_option("--tos", options.tos,
                 "The IP type of service of its packets: 4 times the DSCP (0)")
      ->check(CLI::Range(0, UINT8_MAX).description(""));
  app.add_flag("--verify", options.verify, "Check every byte of every message");
}

void add_verbs_options(CLI::App& app, Options& options, Words& words) {
  auto* connection = app.add_option("-c,--connection", words.connection, "The QPs' service (RC)")
                         ->transform(CLI::IsMember({"RC", "UC", "UD", "XRC"}, CLI::ignore_case));
  app.add_flag("--ud", options.ud, "Send tests: use unreliable datagrams")->excludes(connection);
  app.add_option("--srq", words.srq, "Send tests: receive through a shared queue")
      ->check(CLI::IsMember(srq_names));
  app.add_flag("--imm,--write_with_imm", options.immediate,
               "Send and write tests: add immediate data");
  app.add_option("-I,--inline,--inline_size", options.inline_limit,
                 "Send messages of up to this size inline (128)")
      ->type_name("BYTES");
  app.add_option("-l,--post-list,--post_list", options.post_list,
                 "Bandwidth tests: messages in each post (up to 32)")
      ->check(CLI::Range(1U, longest_post_list).description(""));
  app.add_flag("-e,--events", options.events, "Sleep until each completion, instead of polling");
}

void add_output_options(CLI::App& app, Options& options) {
  app.add_flag("--report_gbits", options.gigabits, "Give the bandwidth in Gb/s");
  app.add_flag("--json", options.json, "Print one JSON object instead of a table");
  app.add_flag("--csv", options.csv, "Print comma-separated values instead")->excludes("--json");
  app.add_flag("--histogram", options.histogram, "Show how the times are spread");
  app.add_flag("-F,--CPU-freq")->description("No effect: the CPU's frequency is never checked");
}

void add_connection_options(CLI::App& app, Options& options, Words& words) {
  auto* dev = app.add_option("--dev", options.dev, "The device; alone, loop back on it")
                  ->type_name("SPEC")
                  ->check(refuse_empty);
  app.add_option("-d,--ib-dev", words.perftest_device, "The device; alone, wait for the other end")
      ->type_name("SPEC")
      ->check(refuse_empty)
      ->excludes(dev);
  app.add_option("--emu", options.emu,
                 "The family that the Ethernet pair emulates, and keys (mlx5)")
      ->type_name("FAMILY")
      ->excludes(dev, "--ib-dev");
  app.add_option("--via", options.via, "The link that joins the pair (fabric)")
      ->check(CLI::IsMember({"fabric", "memif"}))
      ->excludes(dev, "--ib-dev");
  auto* listen = app.add_flag("--listen", options.listen, "Wait for the other end");
  app.add_option("HOST", words.host, "As --peer")->check(refuse_empty)->excludes(listen);
  app.add_option("--peer", options.peer, "Connect to the end that listens")
      ->type_name("HOST")
      ->check(refuse_empty)
      ->excludes(listen, "HOST");
  app.add_option("--bind", options.bind, "Listen on this address alone")->type_name("ADDRESS");
  app.add_option("-p,--port", options.port, "TCP port for setting up (18515; 0 listens on any)");
  app.add_flag("-R,--cm,--rdma_cm", options.cm, "Connect the QPs through the connection manager");
  app.add_option("--faults", options.faults, "drop=P,dup=P,reorder=P,corrupt=P,seed=N")
      ->type_name("LIST")
      ->check(check_fault_keys)
      ->excludes(dev, "--ib-dev");
  app.add_option("-u,--qp-timeout", options.qp_timeout,
                 "Resend after 4.096 us * 2^N (18; 14 with --faults)")
      ->check(CLI::Range(1, 31).description(""));
  app.add_option("--timeout", options.timeout_s, "Give up on a silent peer or device (15)")
      ->type_name("SECONDS")
      ->check(CLI::Range(1, 86400).description(""));
}

void read_service(const Words& words, Options& options) {
  if (!words.srq.empty() && !options.test->has(Test::sends)) {
    fail("--srq applies to send-lat and send-bw, not to {}", options.test->name);
  }
  if (words.connection == "XRC" && words.srq == "basic") {
    fail("--connection XRC excludes --srq basic");
  }
  options.ud = options.ud || words.connection == "UD";
  options.uc = words.connection == "UC";
  if (words.connection == "XRC" || !words.srq.empty()) {
    options.srq = words.srq.empty() ? Srq::xrc : srq_names.at(words.srq);
  }
}

void read_ends(const Words& words, Options& options) {
  options.peer += words.host;
  if (!words.perftest_device.empty()) {
    options.dev = words.perftest_device;
    options.listen = options.peer.empty();
  }
  if (options.dev.empty() && !words.host.empty()) {
    fail("'{}' is taken for the other end's host, which requires --dev or -d", words.host);
  }
  if (options.dev.empty() && (options.listen || !options.peer.empty())) {
    fail("{} requires --dev", options.listen ? "--listen" : "--peer");
  }
  if (!options.bind.empty() && !options.listen) {
    fail("--bind requires --listen");
  }
}

uint64_t default_iters(const Options& options) {
  if (options.test->has(Test::connects)) {
    return default_connections;
  }
  const uint64_t most = options.test->has(Test::latency) ? 100'000 : 2'000'000;
  const uint64_t bytes = options.all_sizes ? 256 << 20 : 2ULL << 30;
  return std::clamp<uint64_t>(bytes / std::max(options.size, 1U), 2 * uint64_t{options.lcores},
                              most);
}

void fill_defaults(const CLI::App& app, Options& options) {
  if (app.count("--size") == 0) {
    options.size = options.ud ? std::min(options.test->default_size, default_datagram_size)
                              : options.test->default_size;
  }
  // A fabric has no bare port, and no queues for several engines.
  if (app.count("--via") == 0 &&
      (options.test->has(Test::bare_wire) || options.emu.find("engines=") != std::string::npos)) {
    options.via = "memif";
  }
  options.has_default_iters = app.count("--iters") == 0;
  if (options.has_default_iters) {
    options.iters = default_iters(options);
  }
  if (app.count("--qp-timeout") == 0 && !options.faults.empty()) {
    options.qp_timeout = lossy_qp_timeout;
  }
}

}  // namespace

std::string Options::link() const {
  if (dev.empty()) {
    return via;
  }
  if (is_loopback()) {
    return "loopback";
  }
  if (dev.find("fabric=") != std::string::npos) {
    return "fabric";
  }
  return dev.find("net_memif") != std::string::npos ? "memif" : "port";
}

std::vector<Options> Options::runs(uint32_t path_mtu) const {
  if (!all_sizes) {
    return {*this};
  }
  std::vector<Options> runs;
  for (uint32_t bytes = 2; bytes <= (ud ? path_mtu : largest_swept_size); bytes *= 2) {
    Options& run = runs.emplace_back(*this);
    run.size = bytes;
    run.iters = has_default_iters ? default_iters(run) : iters;
  }
  return runs;
}

// With many QPs it takes a burst of 32 on each.
uint64_t Options::warm_up() const {
  if (test->has(Test::connects)) {
    return 16;
  }
  // RMPP's buffers come to be only with the first message, however large that is.
  const uint32_t bytes = test->has(Test::managed) ? std::max(size, 16U << 20) : 16 << 20;
  return std::min<uint64_t>({iters, std::max(2048U, 32 * qps), bytes / std::max(size, 1U)});
}

std::map<std::string, std::string> Options::shared() const {
  const auto on_off = [](bool flag) { return flag ? "on" : "off"; };
  const auto srq_name = std::ranges::find(srq_names, srq, [](auto& item) { return item.second; });
  return {{"the test", std::string(test->name)},
          {"--size", all_sizes ? "all" : std::to_string(size)},
          {"--iters", std::to_string(iters)},
          {"--qps", std::to_string(qps)},
          {"--duration", fmt::format("{}", duration_s)},
          {"--idle-qps", std::to_string(idle_qps)},
          {"--lcores", std::to_string(lcores)},
          {"--bidir", on_off(bidir)},
          {"--histogram", on_off(histogram)},
          {"--depth", std::to_string(depth)},
          {"--mtu", mtu == 0 ? "unset" : std::to_string(mtu)},
          {"--tos", std::to_string(tos)},
          {"--srq", srq_name == srq_names.end() ? "unset" : srq_name->first},
          {"--ud", on_off(ud)},
          {"UC", on_off(uc)},
          {"--imm", on_off(immediate)},
          {"--inline", inline_limit ? std::to_string(*inline_limit) : "unset"},
          {"--post-list", post_list == 0 ? "unset" : std::to_string(post_list)},
          {"--cm", on_off(cm)},
          {"--verify", on_off(verify)}};
}

Options parse_options(int argc, char** argv) {
  Options options;
  CLI::App app("Measures RDMA latency and bandwidth.", "rdmadev-perf");
  Words words;
  app.add_option("TEST", words.test, "One of the tests below")->required();
  add_traffic_options(app, options);
  add_verbs_options(app, options, words);
  add_output_options(app, options);
  add_connection_options(app, options, words);
  app.footer(list_tests());
  options.eal = app::parse_command_line(app, argc, argv, [&] {
    options.test = &test_named(words.test);
    read_service(words, options);
    read_ends(words, options);
    fill_defaults(app, options);
    check_options(options);
  });
  return options;
}

}  // namespace perf
