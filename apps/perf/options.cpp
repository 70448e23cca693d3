// Parses the command line, and refuses what cannot run.
#include "apps/perf/options.hpp"

#include <algorithm>

#include "apps/common/command_line.hpp"
#include "apps/common/owned.hpp"
#include "apps/perf/catalog.hpp"
#include "apps/perf/failure.hpp"

namespace perf {
namespace {

constexpr uint64_t max_size = 1 << 30;
constexpr uint64_t max_iters = 1'000'000'000'000;
constexpr uint64_t max_buffer_bytes = 2ULL << 30;
constexpr uint32_t largest_swept_size = 8 << 20;
constexpr uint32_t max_qps = 16384;
constexpr uint64_t default_connections = 1000;
// Each takes one of the client's ephemeral ports.
constexpr uint64_t max_connections = 48000;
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
         "Options for DPDK's EAL go first, and end with --.";
}

std::vector<std::string> test_names() {
  std::vector<std::string> names;
  for (const Test& test : catalog()) {
    names.emplace_back(test.name);
  }
  return names;
}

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

void add_traffic_options(CLI::App& app, Options& options, std::string& srq) {
  app.add_option("--size", options.size, "Bytes in a message, from 0 to 1G; takes K, M and G")
      ->check(CLI::Range(uint64_t{0}, max_size).description(""))
      ->transform(CLI::AsSizeValue(false).description(""))
      ->type_name("BYTES");
  app.add_flag("--all-sizes", options.all_sizes, "Each power of two from 2 bytes to 8M")
      ->excludes("--size");
  app.add_option("--iters", options.iters, "Messages to time, over all QPs")
      ->check(CLI::Range(uint64_t{1}, max_iters).description(""));
  app.add_option("--duration", options.duration_s, "Time messages for this long, at each size")
      ->type_name("SECONDS")
      ->check([](const std::string& text) {
        const double seconds = std::strtod(text.c_str(), nullptr);
        return seconds >= 0.001 && seconds <= 86400 ? "" : "is not from 0.001 to 86400 seconds";
      })
      ->excludes("--iters");
  app.add_option("--qps", options.qps, "Queue pairs that share an lcore's messages (1)")
      ->check(CLI::Range(1U, max_qps).description(""));
  app.add_option("--idle-qps", options.idle_qps, "More connected queue pairs, which carry nothing")
      ->check(CLI::Range(0U, max_qps).description(""));
  app.add_option("--lcores", options.lcores, "Threads at each end, each with its own queues (1)")
      ->check(CLI::Range(1, 16).description(""));
  app.add_flag("--bidir", options.bidir, "Bandwidth tests: both directions at once");
  app.add_option("--depth", options.depth, "Messages in flight on a QP, at most (256)")
      ->check(CLI::Range(1, 4096).description(""));
  app.add_option("--mtu", options.mtu, "Path MTU (the largest that both ports have)")
      ->check(CLI::IsMember({256, 512, 1024, 2048, 4096}));
  app.add_option("--tos", options.tos,
                 "The IP type of service of its packets: 4 times the DSCP (0)")
      ->check(CLI::Range(0, UINT8_MAX).description(""))
      ->type_name("N");
  app.add_option("--srq", srq, "Send tests: receive through a shared queue")
      ->check(CLI::IsMember(srq_names));
  app.add_flag("--ud", options.ud, "Send tests: use unreliable datagrams");
  app.add_flag("--verify", options.verify, "Check every byte of every message");
  app.add_flag("--json", options.json, "Print one JSON object instead of a table");
  app.add_flag("--csv", options.csv, "Print comma-separated values instead")->excludes("--json");
  app.add_flag("--histogram", options.histogram, "Show how the times are spread");
}

void add_connection_options(CLI::App& app, Options& options) {
  auto* dev = app.add_option("--dev", options.dev, "The device; alone, loop back on it")
                  ->type_name("SPEC")
                  ->check([](const std::string& spec) { return spec.empty() ? "is empty" : ""; });
  app.add_option("--emu", options.emu,
                 "The family that the Ethernet pair emulates, and keys (mlx5)")
      ->type_name("FAMILY")
      ->excludes(dev);
  app.add_option("--via", options.via, "The link that joins the pair (fabric)")
      ->check(CLI::IsMember({"fabric", "memif"}))
      ->excludes(dev);
  auto* listen = app.add_flag("--listen", options.listen, "Wait for the other end")->needs(dev);
  app.add_option("--peer", options.peer, "Connect to the end that listens")
      ->type_name("HOST")
      ->check([](const std::string& host) { return host.empty() ? "is empty" : ""; })
      ->needs(dev)
      ->excludes(listen);
  app.add_option("--bind", options.bind, "Listen on this address alone")
      ->type_name("ADDRESS")
      ->needs(listen);
  app.add_option("--port", options.port, "TCP port for setting up (18515; 0 listens on any)");
  app.add_flag("--cm", options.cm, "Connect the QPs through the connection manager");
  app.add_option("--faults", options.faults, "drop=P,dup=P,reorder=P,corrupt=P,seed=N")
      ->type_name("LIST")
      ->check(check_fault_keys)
      ->excludes(dev);
  app.add_option("--qp-timeout", options.qp_timeout,
                 "Resend after 4.096 us * 2^N (18; 14 with --faults)")
      ->check(CLI::Range(1, 31).description(""));
  app.add_option("--timeout", options.timeout_s, "Give up on a silent peer or device (15)")
      ->type_name("SECONDS")
      ->check(CLI::Range(1, 86400).description(""));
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

void check_connections(const Options& options) {
  const Test& test = *options.test;
  if (options.cm && (options.srq == Srq::xrc || test.has(Test::bare_wire))) {
    fail("--cm connects RC and UD QPs, which {} does not use",
         options.srq == Srq::xrc ? "--srq xrc" : test.name);
  }
  if (!test.has(Test::connects)) {
    return;
  }
  if (options.qps != 1 || options.idle_qps != 0 || options.bidir || options.all_sizes ||
      options.duration_s != 0) {
    fail(
        "{} makes --iters connections, so --qps, --idle-qps, --bidir, --all-sizes and --duration "
        "do not apply",
        test.name);
  }
  if (options.iters > max_connections) {
    fail("{} keeps its connections open, so --iters may be {} at most", test.name, max_connections);
  }
}

void check_combination(const Options& options) {
  const Test& test = *options.test;
  check_connections(options);
  if ((options.ud || options.srq != Srq::none) && !test.has(Test::sends)) {
    fail("--ud and --srq apply to send-lat and send-bw, not to {}", test.name);
  }
  if (options.ud && options.srq == Srq::xrc) {
    fail("--ud excludes --srq xrc, which is a reliable service");
  }
  if (!options.faults.empty() && (options.ud || test.has(Test::bare_wire))) {
    fail("--faults needs a transport that resends, which {} lacks",
         options.ud ? "--ud" : test.name);
  }
  if (test.has(Test::fixed_size) && options.size != test.default_size) {
    fail("{} moves {} bytes, so --size cannot be {}", test.name, test.default_size, options.size);
  }
  if (test.has(Test::needs_payload) && options.size == 0) {
    fail("{} needs a --size of 1 or more", test.name);
  }
  if (test.has(Test::fixed_size) && options.all_sizes) {
    fail("{} moves {} bytes, so --all-sizes does not apply", test.name, test.default_size);
  }
  if (test.has(Test::bare_wire) &&
      (options.qps != 1 || options.idle_qps != 0 || options.lcores != 1 || options.bidir)) {
    fail("{} uses one bare queue, so --qps, --idle-qps, --lcores and --bidir do not apply",
         test.name);
  }
  if (test.has(Test::managed) &&
      (options.qps != 1 || options.idle_qps != 0 || options.lcores != 1 || options.cm)) {
    fail("{} uses QP1 alone, so --qps, --idle-qps, --lcores and --cm do not apply", test.name);
  }
  if (test.has(Test::latency) && options.bidir) {
    fail("--bidir applies to bandwidth tests, not to {}", test.name);
  }
  if (options.bidir && options.is_loopback()) {
    fail("--bidir needs two ends: add --listen or --peer, or drop --dev");
  }
  if (options.iters < options.lcores) {
    fail("--iters must give each of the {} lcores a message", options.lcores);
  }
  if (test.has(Test::bare_wire) && options.emu != Options{}.emu) {
    fail("{} uses no emulator, so --emu does not apply", test.name);
  }
  if (test.has(Test::bare_wire) && options.tos != 0) {
    fail("{} sends no IP packets, so --tos does not apply", test.name);
  }
  if (test.has(Test::bare_wire) && options.via != "memif") {
    fail("{} times a bare port, which a fabric lacks: use --via memif", test.name);
  }
  if (test.has(Test::bare_wire) && options.is_loopback()) {
    fail("{} times a port between two ends: add --listen or --peer, or drop --dev", test.name);
  }
}

void check_memory(const Options& options) {
  const bool each_qp_has_one = options.verify && !options.test->has(Test::latency);
  const uint64_t buffers = uint64_t{options.lcores} * (each_qp_has_one ? options.qps : 1);
  const uint64_t bytes = buffers * (options.all_sizes ? largest_swept_size : options.size);
  if (each_qp_has_one && bytes > max_buffer_bytes) {
    fail(
        "--verify needs a buffer for each QP, so --lcores times --qps times --size may be 2G at "
        "most");
  }
  const uint64_t ends_here = options.listen || !options.peer.empty() ? 1 : 2;
  const uint64_t directions = options.bidir ? 2 : 1;
  // The buffers of a sweep's smaller sizes stay, and together are as large as the last.
  const uint64_t sweep = options.all_sizes ? 2 : 1;
  app::require_memory(bytes * ends_here * directions * sweep, "buffers of --size for all --lcores");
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
          {"--cm", on_off(cm)},
          {"--verify", on_off(verify)}};
}

Options parse_options(int argc, char** argv) {
  Options options;
  CLI::App app("Measures RDMA latency and bandwidth.", "rdmadev-perf");
  std::string test;
  std::string srq;
  app.add_option("TEST", test, "One of the tests below")
      ->required()
      ->check(CLI::IsMember(test_names()).description(""));
  add_traffic_options(app, options, srq);
  add_connection_options(app, options);
  app.footer(list_tests());
  options.eal = app::parse_command_line(app, argc, argv, [&] {
    options.test = &*std::ranges::find(catalog(), test, &Test::name);
    options.srq = srq.empty() ? Srq::none : srq_names.at(srq);
    fill_defaults(app, options);
    check_combination(options);
    check_memory(options);
  });
  return options;
}

}  // namespace perf
