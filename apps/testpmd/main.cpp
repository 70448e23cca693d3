// rdmadev-testpmd: drives devices by hand, in the manner of dpdk-testpmd.
#include <unistd.h>

#include "apps/common/command_line.hpp"
#include "apps/common/eal.hpp"
#include "apps/testpmd/prompt.hpp"
#include "apps/testpmd/script.hpp"
#include "apps/testpmd/signals.hpp"

namespace testpmd {
namespace {

struct Options {
  std::vector<std::string> eal;
  std::vector<std::string> devices;
  bool interactive = false;
  std::optional<std::string> script;
  std::string mode = Traffic{}.mode;
  unsigned stats_period = 0;
  std::vector<std::string> settings;  // commands that stand for options
};

Options parse_options(int argc, char** argv) {
  Options options;
  std::string family = "mlx5";
  CLI::App parser("Drives RDMA devices by hand.", "rdmadev-testpmd");
  auto* dev =
      parser.add_option("--dev", options.devices, "A device, such as 0000:3b:00.0,ip=192.0.2.1/24")
          ->type_name("SPEC")
          ->allow_extra_args(false);
  parser
      .add_option("--emu", family,
                  "With no --dev: the family of the cabled pair, such as mlx4 or mlx5,link=ib")
      ->type_name("FAMILY")
      ->excludes(dev);
  parser.add_flag("-i,--interactive", options.interactive, "Give a prompt");
  parser
      .add_option("--cmdline-file", options.script,
                  "Run these commands, and then exit or, with -i, prompt")
      ->type_name("FILE");
  parser.add_option("--forward-mode", options.mode, "As 'set fwd'")
      ->type_name("MODE")
      ->check(CLI::IsMember({"write", "read", "send", "atomic", "reg", "rmpp"}));
  for (const auto& [flag, command] : {std::pair{"--nb-cores", "set nbcore"},
                                      {"--txpkts", "set txpkts"},
                                      {"--burst", "set burst"}}) {
    parser.add_option_function<uint32_t>(
        flag,
        [&options, words = command](uint32_t value) {
          options.settings.push_back(fmt::format("{} {}", words, value));
        },
        fmt::format("As '{}'", command));
  }
  parser.add_option("--stats-period", options.stats_period, "Show the statistics this often")
      ->type_name("SECONDS")
      ->check(CLI::Range(0, 86400).description(""));
  parser.footer(
      "With neither -i nor a file it forwards until Enter or Ctrl-C. Device 0 sends to device 1,\n"
      "and a single device to itself. Options for DPDK's EAL go first, and end with --.");
  options.eal = app::parse_command_line(parser, argc, argv);
  if (options.devices.empty()) {
    const auto ends = app::cabled_pair(app::emulator_named(family));
    options.devices.assign(ends.begin(), ends.end());
  }
  return options;
}

Grammar make_grammar() {
  Grammar grammar;
  for (const auto commands : {general_commands(), forwarding_commands(), object_commands(),
                              posting_commands(), mad_commands()}) {
    grammar.add(commands);
  }
  return grammar;
}

// Without a terminal, only a signal ends it.
void forward_until_asked(Session& session) {
  const bool has_keyboard = isatty(STDIN_FILENO) != 0;
  fmt::print("Press {} to exit.\n", has_keyboard ? "Enter" : "Ctrl-C");
  while (!take_interrupt() && !(has_keyboard && input_waits())) {
    fmt::print("{}", session.tick());
  }
}

void run(const Options& options) {
  const Grammar grammar = make_grammar();
  std::optional<Script> script;
  if (options.script) {
    script.emplace(grammar, *options.script);
  }

  const app::Eal eal({.program = "rdmadev-testpmd",
                      .words = options.eal,
                      .devices = options.devices,
                      .telemetry = true});
  catch_signals();
  Session session(grammar, options.devices);
  session.stats_period = std::chrono::seconds(options.stats_period);
  session.forwarding.change().traffic.mode = options.mode;
  for (const std::string& line : options.settings) {
    try {
      session.run(*grammar.parse(line));
    } catch (const std::runtime_error& mistake) {
      fail("{}: {}", line, mistake.what());
    }
  }
  if (script) {
    script->run(session);
  }
  if (options.interactive && !session.quitting) {
    isatty(STDIN_FILENO) != 0 ? run_prompt(session) : run_piped_commands(session);
  } else if (!options.interactive && !options.script) {
    session.run(*grammar.parse("start"));
  }
  if (session.forwarding.is_running()) {
    if (!options.interactive && !session.quitting) {
      forward_until_asked(session);
    }
    stop_forwarding(session);
  }
  session.close();
  if (const uint64_t count = session.forwarding.failed_streams(); count != 0) {
    fail("{} stream{} failed", count, count == 1 ? "" : "s");
  }
  if (session.failed_device) {
    fail("device {} failed", *session.failed_device);
  }
}

}  // namespace
}  // namespace testpmd

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  testpmd::run(testpmd::parse_options(argc, argv));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rdmadev-testpmd: %s\n", error.what());
  return 1;
}
