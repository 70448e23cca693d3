#include "apps/info/report.hpp"

#include <rte_log.h>
#include <rte_version.h>
#include <sys/utsname.h>

#include <cstring>
#include <filesystem>

#include "apps/common/describe.hpp"
#include "apps/common/failure.hpp"
#include "apps/info/self_test.hpp"
#include "lib/base/device_args.hpp"

namespace info {

void await_link_of_card(std::FILE* out, const app::Device& device,
                        std::chrono::seconds patience) try {
  if (device.info().doorbell == RDMADEV_DOORBELL_MMIO) {
    device.await_link(patience);
  }
} catch (const std::runtime_error& failure) {
  fmt::print(out, "{}\n", failure.what());
}

void check_report_path(const std::string& path, std::span<const std::string> specs) {
  for (const std::string& spec : specs) {
    // Opening the device will name any mistake in its keys.
    auto keys = rdmadev::DeviceArgs::parse(spec).value_or(rdmadev::DeviceArgs{});
    for (const std::string& model : keys.take_all("model_file")) {
      if (std::error_code absent; std::filesystem::equivalent(model, path, absent)) {
        app::fail("the new report would replace {}, which is the model: give --report another name",
                  path);
      }
    }
  }
}

std::string describe_system() {
  utsname system{};
  uname(&system);
  return fmt::format("rdmadev {}, {}, Linux {} on {}", RDMADEV_VERSION, rte_version(),
                     system.release, system.machine);
}

bool report_device(std::FILE* out, const std::string& spec) {
  try {
    fmt::print(out, "\n== {}: bring-up\n", spec);
    app::Device device(spec);
    await_link_of_card(out, device, std::chrono::seconds{30});
    fmt::print(out, "\n== {}: capabilities\n{}", spec, app::describe(device));
    fmt::print(out, "\n== {}: self-test\n", spec);
    const bool passed = run_self_test(device, out);
    fmt::print(out, "\n== {}: counters\n{}", spec,
               app::describe(app::read_counters(device.handle()), false));
    fmt::print(out, "\n== {}: teardown\n", spec);
    device.close();
    return passed;
  } catch (const std::runtime_error& failure) {
    fmt::print(out, "FAILED: {}\n", failure.what());
    return false;
  }
}

bool write_report(const std::string& path, const std::string& preflight,
                  std::span<const std::string> specs) {
  const auto close = [](std::FILE* file) {
    rte_log_set_level_pattern("lib.rdmadev", RTE_LOG_WARNING);
    rte_openlog_stream(nullptr);
    std::fclose(file);
  };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "w"), close);
  if (!file) {
    app::fail("cannot write {}: {}", path, std::strerror(errno));
  }
  // Each line is written at once, so that a crash leaves the log up to that point.
  std::setvbuf(file.get(), nullptr, _IONBF, 0);
  rte_openlog_stream(file.get());
  rte_log_set_level_pattern("lib.rdmadev", RTE_LOG_DEBUG);

  fmt::print(file.get(), "{}\n\n== preflight\n{}", describe_system(), preflight);
  bool all_passed = true;
  for (const std::string& spec : specs) {
    const bool passed = report_device(file.get(), spec);
    fmt::print("{}: {}\n", spec, passed ? "passed its self-test" : "FAILED");
    all_passed = all_passed && passed;
  }
  return all_passed;
}

}  // namespace info
