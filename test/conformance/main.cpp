// rdmadev-conformance: checks any device, through the public interface alone.
#include <getopt.h>
#include <gtest/gtest.h>
#include <sched.h>

#include <algorithm>
#include <cstdio>

#include "apps/common/build_tree.hpp"
#include "lib/common/start_eal.hpp"
#include "test/conformance/target.hpp"

namespace conformance {
namespace {

constexpr const char* usage =
    "Checks an RDMA device through the public interface. rdmadev-info --qualify runs it.\n"
    "Usage: rdmadev-conformance [--dev SPEC] [--quick] [--service-lcore] [GoogleTest options]\n"
    "  --dev SPEC       The device, which loops back to itself (an emulated mlx5)\n"
    "  --quick          Small sizes and few rounds, for a slow machine or little memory\n"
    "  --service-lcore  Give the device's background work an lcore of its own\n"
    "  --gtest_filter=PATTERN  Only these cases, such as Regions.*\n";

bool parse_options(int argc, char** argv) {
  const option options[] = {{"dev", required_argument, nullptr, 'd'},
                            {"quick", no_argument, nullptr, 'q'},
                            {"service-lcore", no_argument, nullptr, 's'},
                            {}};
  for (int found = 0; (found = getopt_long(argc, argv, "", options, nullptr)) != -1;) {
    if (found == 'd') {
      target.spec = optarg;
    } else if (found == 'q') {
      target.quick = true;
    } else if (found == 's') {
      target.has_service_lcore = true;
    } else {
      return false;
    }
  }
  return optind == argc;
}

std::string cpu_list(const cpu_set_t& cpus) {
  std::string list;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &cpus)) {
      list += (list.empty() ? "" : ",") + std::to_string(cpu);
    }
  }
  return list;
}

// The lcores float over all CPUs, so that suites can run side by side, and on one CPU.
bool start_eal(char* program) {
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  const std::string lcores = target.has_service_lcore ? "(0,1)" : "0";
  std::vector<std::string> words = {program, "--no-pci", "--no-telemetry",
                                    "--log-level=lib.*:error",
                                    "--lcores=" + lcores + "@(" + cpu_list(cpus) + ")"};
  if (target.in_process()) {
    words.insert(words.end(), {"--no-huge", "--no-shconf", "-m", "1024"});
  } else {
    words.emplace_back("--in-memory");
  }
  if (target.has_service_lcore) {
    words.insert(words.end(), {"-S", "1"});
  }
  return rdmadev::start_eal(std::move(words));
}

// The end of a suite's name says what it needs.
void leave_out_what_does_not_apply() {
  std::string filter = GTEST_FLAG_GET(filter);
  for (const auto& [applies, suites] :
       {std::pair(!target.quick, "*AtScale.*"), std::pair(target.in_process(), "*OnEmulator.*"),
        std::pair(target.has_service_lcore, "*WithServiceLcore.*")}) {
    if (!applies) {
      filter += (filter.find('-') == std::string::npos ? "-" : ":") + std::string(suites);
    }
  }
  GTEST_FLAG_SET(filter, filter);
}

int run() {
  leave_out_what_does_not_apply();
  try {
    target.open();
    const int status = RUN_ALL_TESTS();
    target.close();
    return status;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rdmadev-conformance: %s\n", error.what());
    return 1;
  }
}

}  // namespace
}  // namespace conformance

int main(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == "--help") {
    std::fputs(conformance::usage, stdout);
    return 0;
  }
  testing::InitGoogleTest(&argc, argv);
  if (!conformance::parse_options(argc, argv)) {
    std::fputs(conformance::usage, stderr);
    return 2;
  }
  app::use_fetched_firmware();
  if (!conformance::start_eal(argv[0])) {
    std::fputs(
        "rdmadev-conformance: cannot start DPDK's EAL. A card needs hugepages: reserve them with "
        "'dpdk-hugepages.py --setup 256M'\n",
        stderr);
    return 1;
  }
  return conformance::run();
}
