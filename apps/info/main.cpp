// rdmadev-info: what devices there are, and whether the machine is ready for them.
#include <rdmadev_list.h>

#include "apps/common/command_line.hpp"
#include "apps/common/describe.hpp"
#include "apps/common/eal.hpp"
#include "apps/common/failure.hpp"
#include "apps/info/preflight.hpp"
#include "apps/info/qualify.hpp"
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

Specs cards_among(Specs specs) {
  std::erase_if(specs, [](const std::string& spec) { return spec.starts_with("emu_"); });
  return specs;
}

// A device's name and an error's text may hold any bytes.
void print_json(const Json& document) {
  fmt::print("{}\n", document.dump(-1, ' ', true, Json::error_handler_t::replace));
}

void print_list(bool as_json) {
  Json devices = Json::array();
  for (const rdmadev_listing& device : list_devices()) {
    if (as_json) {
      devices.push_back(
          {{"hca_id", std::string{device.name}}, {"driver", std::string{device.driver}}});
    } else {
      fmt::print("{:16}{}\n", device.name, device.driver);
    }
  }
  if (as_json) {
    print_json({{"devices", devices}});
  }
}

// The cards, or the emulators on a machine that has none.
Specs default_devices(std::FILE* remarks) {
  Specs all;
  for (const rdmadev_listing& device : list_devices()) {
    all.emplace_back(device.name);
  }
  const Specs cards = cards_among(all);
  if (cards.empty()) {
    fmt::print(remarks, "There is no card that rdmadev has a driver for, only its emulators.\n\n");
  }
  return cards.empty() ? all : cards;
}

bool lacks_its_firmware(const std::string& emulator, std::FILE* remarks) {
  rdmadev_device* device = nullptr;
  const int status = rdmadev_open(emulator.c_str(), &device);
  if (status == 0) {
    rdmadev_close(device);
  } else if (status == -ENOENT) {
    fmt::print(remarks, "Leaving out {}, which needs its firmware file; --dev {} says more.\n\n",
               emulator, emulator);
  }
  return status == -ENOENT;
}

bool print_devices(const Specs& specs, bool as_json) {
  Json document = {{"devices", Json::array()}, {"errors", Json::array()}};
  for (const std::string& spec : specs) {
    try {
      app::Device device(spec);
      await_link_of_card(stderr, device, std::chrono::seconds{10});
      if (as_json) {
        document["devices"].push_back(app::describe_as_json(device));
      } else {
        fmt::print("{}\n", app::describe(device));
      }
      device.close();
    } catch (const std::runtime_error& failure) {
      fmt::print(stderr, "rdmadev-info: {}\n", failure.what());
      document["errors"].push_back({{"dev", spec}, {"error", failure.what()}});
    }
  }
  if (as_json) {
    print_json(document);
  }
  return document["errors"].empty();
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
  auto* qualifies = parser.add_flag("--qualify")
                        ->description("Check, bring up, test and measure one device, into a report")
                        ->excludes(list, check);
  bool as_json = false;
  parser.add_flag("--json", as_json, "Print one JSON object")->excludes(report, qualifies);
  unsigned time_limit = 300;
  parser.add_option("--timeout", time_limit, "Give up on a step or a test of --qualify (300)")
      ->type_name("SECONDS")
      ->check(CLI::Range(1, 86'400).description(""))
      ->needs(qualifies);
  const Specs eal_words = app::parse_command_line(parser, argc, argv, [&] {
    if (*qualifies && specs.size() != 1) {
      app::fail("--qualify takes one --dev; --list names the devices");
    }
    path = path.empty() ? "rdmadev-report.txt" : path;
    if (*qualifies || *report) {
      check_report_path(path, specs);
    }
  });

  if (*qualifies) {
    return qualify({specs.front(), path, eal_words, std::chrono::seconds{time_limit}});
  }
  if (*list) {
    print_list(as_json);
    return true;
  }
  std::FILE* const remarks = as_json ? stderr : stdout;
  const bool is_named = !specs.empty();
  if (!is_named) {
    specs = default_devices(remarks);
  }
  const Specs cards = cards_among(specs);
  const Findings findings = *check || *report ? check_machine(cards) : Findings{};
  if (*check) {
    if (as_json) {
      print_json(findings.json);
    } else {
      fmt::print("{}Problems for a card: {}\n", findings.text, findings.problems);
    }
    return findings.problems == 0;
  }
  const app::Eal eal({.program = "rdmadev-info", .words = eal_words, .devices = specs});
  if (!is_named && cards.empty()) {
    std::erase_if(specs,
                  [&](const std::string& spec) { return lacks_its_firmware(spec, remarks); });
  }
  if (!*report) {
    return print_devices(specs, as_json);
  }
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
