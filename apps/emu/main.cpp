// rdmadev-emu: gives a QEMU virtual machine emulated HCAs.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>
#include <ranges>
#include <string>
#include <vector>

#include "apps/common/eal.hpp"
#include "lib/base/device_args.hpp"
#include "lib/emu/qemu/server.hpp"
#include "pmd/mlx4/emu/connectx3.hpp"
#include "pmd/mlx5/emu/connectx.hpp"
#include "pmd/qedr/emu/fastlinq.hpp"

namespace rdmadev {
namespace {

constexpr int own_failure = 125;

struct Options {
  std::vector<std::string> devices;
  std::string eal = "--no-huge -m 256 --no-pci";
  std::vector<std::string> qemu;
};

bool needs_eal(const std::string& spec) {
  auto args = DeviceArgs::parse(spec);
  return args && !args->take_all("port").empty();
}

Result<std::unique_ptr<emu::PciModel>> make_model(DeviceArgs& args, emu::PciHost& host) {
  const std::map<std::string, decltype(&mlx5::emu::make_connectx)> families = {
      {"emu_mlx4", mlx4::emu::make_connectx3},
      {"emu_mlx5", mlx5::emu::make_connectx},
      {"emu_qedr", qedr::emu::make_fastlinq},
  };
  const auto family = families.find(args.name());
  if (family == families.end()) {
    return fail(ENODEV, "unknown device '{}'; the emulated devices are: {}", args.name(),
                fmt::join(std::views::keys(families), ", "));
  }
  auto model = RDMADEV_TRY(family->second(args, host));
  RDMADEV_TRY(args.check_all_taken());
  return model;
}

// QEMU drops an access to a card while another thread's access to it is under way.
Result<> check_one_cpu_thread(const std::vector<std::string>& command) {
  bool has_several_cpus = false;
  bool cpus_share_a_thread = false;
  for (size_t index = 1; index + 1 < command.size(); ++index) {
    const std::string& option = command[index];
    const std::string& value = command[index + 1];
    if (option == "-smp" || option == "--smp") {
      has_several_cpus = value != "1" && value != "cpus=1";
    } else if (option == "-accel" || option == "--accel") {
      cpus_share_a_thread = value.find("thread=single") != std::string::npos;
    }
  }
  if (has_several_cpus && !cpus_share_a_thread) {
    return fail(EINVAL,
                "QEMU loses register accesses when CPUs run side by side: give it "
                "-accel tcg,thread=single, or -smp 1");
  }
  return {};
}

Result<int> run(const Options& options) {
  RDMADEV_TRY(check_one_cpu_thread(options.qemu));
  std::optional<app::Eal> eal;
  if (std::ranges::any_of(options.devices, needs_eal)) {
    eal.emplace(
        app::EalOptions{.program = "rdmadev-emu", .words = CLI::detail::split_up(options.eal)});
    eal->unpin();  // QEMU would inherit the one CPU
  }
  std::vector<DeviceArgs> devices;
  devices.reserve(options.devices.size());
  for (const std::string& spec : options.devices) {
    devices.push_back(RDMADEV_TRY(DeviceArgs::parse(spec)));
  }
  std::vector<emu::ModelFactory> cards;
  cards.reserve(devices.size());
  for (DeviceArgs& args : devices) {
    cards.emplace_back([&](emu::PciHost& host) {
      auto model = make_model(args, host);
      // The cards are made in order, and one that is refused ends the run.
      if (model && &args == &devices.back()) {
        std::ranges::for_each(devices, &DeviceArgs::accept);
      }
      return model;
    });
  }
  return emu::qemu::run_qemu(options.qemu, cards);
}

}  // namespace
}  // namespace rdmadev

int main(int argc, char** argv) try {
  rdmadev::Options options;
  CLI::App app{"Runs a QEMU command with emulated HCAs added, and exits with its status.",
               "rdmadev-emu"};
  app.add_option("--dev", options.devices, "An HCA, such as emu_mlx5,port=net_tap0; one for each")
      ->type_name("SPEC")
      ->allow_extra_args(false)
      ->required();
  app.add_option("--eal", options.eal, "Options for DPDK's EAL, which only port= needs")
      ->capture_default_str();
  app.add_option("qemu", options.qemu, "After --, the QEMU command")->required();
  app.footer(
      "The guest's memory must be shared, and its processors must run on one thread:\n"
      "  rdmadev-emu --dev emu_mlx5,link=ib -- qemu-system-x86_64 -accel tcg,thread=single \\\n"
      "    -machine q35,memory-backend=ram -m 2G \\\n"
      "    -object memory-backend-memfd,id=ram,size=2G,share=on disk.qcow2");
  app.set_version_flag("--version", "rdmadev-emu " RDMADEV_VERSION, "Print the version and exit");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  }

  const rdmadev::Result<int> status = rdmadev::run(options);
  if (!status) {
    fmt::print(stderr, "rdmadev-emu: {}\n", status.error().message);
  }
  return status.value_or(rdmadev::own_failure);
} catch (const std::exception& error) {
  std::fprintf(stderr, "rdmadev-emu: %s\n", error.what());
  return rdmadev::own_failure;
}
