// Help, devices, counters and the emulator's port.
#include <rdmadev_emu.h>
#include <rte_log.h>

#include "apps/testpmd/script.hpp"
#include "apps/testpmd/session.hpp"
#include "apps/testpmd/signals.hpp"

namespace testpmd {
namespace {

void print_help(Session& session, const Call& call) {
  const std::string topic = call.values.empty() ? "" : call[0];
  const Words lines = session.grammar.help(topic);
  if (lines.empty()) {
    fail("no command begins with {:?}", topic);
  }
  fmt::print("{}\n", fmt::join(lines, "\n"));
}

void pause_script(Session& session, const Call& call) {
  constexpr uint64_t one_day = 86'400'000;
  const auto end = Clock::now() + std::chrono::milliseconds(call.number(0, 0, one_day));
  while (Clock::now() < end) {
    if (take_interrupt()) {
      fail("interrupted");
    }
    fmt::print("{}", session.tick());
  }
}

void show_devices(Session& session, const Call& call) {
  for (const size_t number : session.device_numbers(call[0])) {
    fmt::print("Device {}\n{}", number, app::describe(session.devices[number]));
  }
}

void show_xstats(Session& session, const Call& call) {
  if (call[0].starts_with("qp")) {
    const app::Counters counters = app::read_counters(session.objects.get<Qp>(call[0]).handle);
    fmt::print("Counters of {}\n{}", call[0], app::describe(counters, session.hides_zeros));
    return;
  }
  for (const size_t number : session.device_numbers(call[0])) {
    app::Counters counters = app::read_counters(session.devices[number].handle());
    for (rdmadev_counter& counter : counters) {
      counter.value -= session.cleared_counters[number][counter.name];
    }
    fmt::print("Counters of device {}\n{}", number, app::describe(counters, session.hides_zeros));
  }
}

void clear_xstats(Session& session, const Call& call) {
  for (const size_t number : session.device_numbers(call[0])) {
    for (const rdmadev_counter& counter : app::read_counters(session.devices[number].handle())) {
      session.cleared_counters[number][counter.name] = counter.value;
    }
  }
}

// In brackets, a comma in the user's word cannot begin another setting.
std::string setting(std::string_view key, const std::string& value) {
  if (value.find(']') != std::string::npos) {
    fail("{:?} holds a ']', which a device's setting cannot", value);
  }
  return fmt::format("{}=[{}]", key, value);
}

void adjust_ports(Session& session, const std::string& devices, const std::string& settings) {
  for (const size_t number : session.device_numbers(devices)) {
    check(rdmadev_emu_set(session.devices[number].handle(), settings.c_str()));
  }
}

void set_faults(Session& session, const Call& call) {
  Words settings;
  for (const char* key : {"drop", "dup", "reorder", "corrupt"}) {
    settings.push_back(setting(key, call.option(key).value_or("0")));
  }
  settings.push_back(fmt::format("seed={}", call.option("seed", 1, 0, UINT64_MAX)));
  adjust_ports(session, call[0], fmt::format("{}", fmt::join(settings, ",")));
}

void set_link(Session& session, const Call& call) {
  adjust_ports(session, call[0], setting("carrier", call[1]));
  // A cable's other end looks at its link every few milliseconds.
  session.wait_until(std::chrono::milliseconds(30), [] { return false; });
}

void set_log(Session& /*session*/, const Call& call) {
  static const std::map<std::string, uint32_t> levels = {{"error", RTE_LOG_ERR},
                                                         {"warning", RTE_LOG_WARNING},
                                                         {"info", RTE_LOG_INFO},
                                                         {"debug", RTE_LOG_DEBUG}};
  rte_log_set_level_pattern("lib.rdmadev", levels.at(call[0]));
}

}  // namespace

std::span<const Command> general_commands() {
  static const Command commands[] = {
      {"help", "List the commands", print_help},
      {"help TEXT", "Those that begin so, as in: help set", print_help},
      {"quit|exit", "Stop, close the devices and leave",
       [](Session& session, const Call&) { session.quitting = true; }},
      {"load FILE", "Run a file of commands",
       [](Session& session, const Call& call) { Script(session.grammar, call[0]).run(session); }},
      {"sleep MS", "Wait, while traffic goes on", pause_script},
      {"show device info all|DEV", "Capabilities, limits and the port", show_devices},
      {"show port info all|DEV", "The same, in dpdk-testpmd's words", show_devices},
      {"show xstats all|DEV|QP", "The counters of ports, or of a QP", show_xstats},
      {"show port xstats all|DEV", "Those of ports", show_xstats},
      {"clear xstats all|DEV", "Show a port's counters from 0", clear_xstats},
      {"clear port xstats all|DEV", "The same", clear_xstats},
      {"set xstats-hide-zero on|off", "Leave out counters that are 0",
       [](Session& session, const Call& call) { session.hides_zeros = call[0] == "on"; }},
      {"set log error|warning|info|debug", "debug prints each firmware command", set_log},
      {"capture DEV off|FILE", "Write an emulated port's traffic as pcapng",
       [](Session& session, const Call& call) {
         adjust_ports(session, call[0], setting("capture", call[1]));
       }},
      {"set faults all|DEV off", "Stop an emulated port's faults", set_faults},
      {"set faults all|DEV [drop P] [dup P] [reorder P] [corrupt P] [seed N]",
       "Harm frames that it sends; P is 0 to 1", set_faults},
      {"set link DEV up|down", "Pull its cable, or put it back", set_link},
  };
  return commands;
}

}  // namespace testpmd
