// rdmadev-info: what devices there are, and whether the machine is ready for them.
#include <rdmadev_list.h>

#include "apps/common/command_line.hpp"
#include "apps/common/describe.hpp"
#include "apps/common/eal.hpp"
#include "apps/common/failure.hpp"
#include "apps/info/preflight.hpp"
#include "apps/info/report.hpp"

namespace info {
namespace {

using Specs = std::vector<std::string>;

std::vector<rdmadev_listing> list_devices() {
  uint32_t count = 0;
  app::check(rdmadev_list(nullptr, &count));
  std::vector<rdmadev_listing> devices(count);
  app::check(rdmadev_list(devices.data(), &count));
  devices.resize(std::min<size_t>(count, devices.size()));
  return devices;
}

Specs addresses_of_cards(const Specs& specs) {
  Specs addresses;
  for (const std::string& spec : specs) {
    if (!spec.starts_with("emu_")) {
      addresses.push_back(spec.substr(0, spec.find(',')));
    }
  }
  return addresses;
}

// The cards, or the emulators on a machine that has none.
Specs default_devices() {
  Specs all;
  for (const rdmadev_listing& device : list_devices()) {
    all.emplace_back(device.name);
  }
  const Specs cards = addresses_of_cards(all);
  if (cards.empty()) {
    fmt::print("There is no card that rdmadev has a driver for, only its emulators.\n\n");
  }
  return cards.empty() ? all : cards;
}

bool lacks_its_firmware(const std::string& emulator) {
  rdmadev_device* device = nullptr;
  const int status = rdmadev_open(emulator.c_str(), &device);
  if (status == 0) {
    rdmadev_close(device);
  } else if (status == -ENOENT) {
    fmt::print("Leaving out {}, which needs its firmware file; --dev {} says more.\n\n", emulator,
               emulator);
  }
  return status == -ENOENT;
}

bool print_devices(const Specs& specs) {
  bool all_opened = true;
  for (const std::string& spec : specs) {
    try {
      app::Device device(spec);
      fmt::print("{}\n", app::describe(device));
      device.close();
    } catch (const std::runtime_error& failure) {
      fmt::print(stderr, "rdmadev-info: {}\n", failure.what());
      all_opened = false;
    }
  }
  return all_opened;
}

bool run(int argc, char** argv) {
  Specs specs;
  std::string path;
  CLI::App parser("Shows RDMA devices, and checks that the machine is ready for them.",
                  "rdmadev-info");
  parser.add_option("--dev", specs, "A device; by default every card, or else the emulators")
      ->type_name("SPEC")
      ->allow_extra_args(false);
  auto* list = parser.add_flag("--list")
                   ->description("Only name the devices, and open none")
                   ->excludes("--dev");
  auto* check = parser.add_flag("--check")
                    ->description("Report on the machine's set-up, and change nothing")
                    ->excludes(list);
  auto* report =
      parser.add_option("--report", path, "Write a file for a bug report (rdmadev-report.txt)")
          ->type_name("[FILE]")
          ->expected(0, 1)
          ->excludes(list, check);
  const Specs eal_words = app::parse_command_line(parser, argc, argv);

  if (*list) {
    for (const rdmadev_listing& device : list_devices()) {
      fmt::print("{:16}{}\n", device.name, device.driver);
    }
    return true;
  }
  const bool is_named = !specs.empty();
  if (!is_named) {
    specs = default_devices();
  }
  const Specs cards = addresses_of_cards(specs);
  const Findings findings = *check || *report ? check_machine(cards) : Findings{};
  if (*check) {
    fmt::print("{}Problems for a card: {}\n", findings.text, findings.problems);
    return findings.problems == 0;
  }
  const app::Eal eal({.program = "rdmadev-info", .words = eal_words, .devices = specs});
  if (!is_named && cards.empty()) {
    std::erase_if(specs, lacks_its_firmware);
  }
  if (!*report) {
    return print_devices(specs);
  }
  path = path.empty() ? "rdmadev-report.txt" : path;
  const bool passed = write_report(path, findings.text, specs);
  fmt::print("Wrote {}. It holds the devices' MAC and IP addresses.\n", path);
  return passed;
}

}  // namespace
}  // namespace info

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  return info::run(argc, argv) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rdmadev-info: %s\n", error.what());
  return 1;
}
