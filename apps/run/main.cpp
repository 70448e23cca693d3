// rdmadev-run: starts a program with rdmadev's libibverbs, librdmacm and libibumad.
#include <getopt.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <optional>
#include <set>
#include <span>

#include "apps/common/build_tree.hpp"
#include "apps/common/failure.hpp"
#include "apps/common/spelling.hpp"
#include "apps/fabric/names.hpp"
#include "apps/run/devices.hpp"
#include "apps/run/kernel_paths.hpp"
#include "apps/run/verdict.hpp"
#include "lib/common/quantity.hpp"
#include "lib/compat/environment.hpp"
#include "lib/compat/loader_hook.hpp"

namespace run {
namespace {

// As env(1) has them, so that they stand apart from the program's own.
constexpr int own_failure = 125;
constexpr int cannot_run = 126;
constexpr int not_found = 127;

constexpr const char* usage = R"(Usage: rdmadev-run [OPTION]... -- PROGRAM [ARGUMENT]...

Runs an unmodified libibverbs, librdmacm or libibumad program on rdmadev.

  --dev SPEC     a device: a card, as in 0000:3b:00.0,ip=192.0.2.1/24, or an emulator
                 with any keys, as in emu_mlx4 or emu_mlx5,drop=0.01 (emu_mlx5); give it up
                 to 8 times for as many devices
  --fabric NAME  joins the other runs that give this name, or this folder if it has a '/'
                 (the name 'default')
  --address IP   the address on the fabric, from 192.0.2.1 to 192.0.2.250 (the first free)
  --name NAME    what programs know the device by, as in mlx5_0 (rdmadev0, rdmadev1...)
                 The Nth --address and the Nth --name are for the Nth device.
  --link eth|ib  the emulated port's kind (eth)
  --wait-active  the program's first use of the device waits for an active port
  --sysfs        shows the device in /sys and /dev, in a mount namespace; UCX needs it
  --progress-cpu N
                 the CPU for the threads that keep devices going (any of the program's
                 to which none of its threads is pinned)
  --counters FOLDER
                 keeps a file of each device's counters there, rewritten once a second
  --stats        prints packets, retries, errors and objects never destroyed, at the end
  --require-traffic
                 fails with status 125 if the program passes but sends no RDMA packet
  --verbose      prints the device, the ports that it listens on, why calls fail, and
                 what they wait for
  --version      prints the version
  --help         prints this text

Runs on a fabric are 192.0.2.1, 192.0.2.2 and so on, in the order that they start. If more of
a run's processes open the device, each takes the next free address:

  rdmadev-run -- rping -s -C 3 &
  sleep 1; rdmadev-run -- rping -c -C 3 -v -a 192.0.2.1
)";

struct Options {
  DeviceOptions devices;
  std::optional<std::string> counters;
  std::optional<unsigned> progress_cpu;
  bool wait_active = false;
  bool sysfs = false;
  bool verbose = false;
  VerdictOptions verdict;
};

// It may lie outside this process's affinity, so only a trial shows whether it can be used.
unsigned usable_cpu(std::string_view text) {
  const uint64_t cpu = rdmadev::parse_quantity(text).value_or(CPU_SETSIZE);
  cpu_set_t before{};
  cpu_set_t wanted{};
  CPU_SET(cpu, &wanted);
  sched_getaffinity(0, sizeof before, &before);
  if (sched_setaffinity(0, sizeof wanted, &wanted) != 0) {
    app::fail("--progress-cpu is '{}', and must be the number of a CPU that you may use", text);
  }
  sched_setaffinity(0, sizeof before, &before);
  return cpu;
}

unsigned place_of_address(const char* text) {
  const std::optional<unsigned> place = fabric_names::place_of_member(text);
  if (!place) {
    app::fail("--address is '{}', and must be from 192.0.2.1 to 192.0.2.250", text);
  }
  return *place;
}

[[noreturn]] void print_and_exit(std::string_view text) {
  fmt::print("{}", text);
  std::exit(0);
}

struct Flag {
  enum Takes { nothing, a_value, a_value_for_each_device };
  const char* name;
  Takes takes;
  std::function<void()> apply;  // reads optarg
};

// Leaves optind at the program.
void apply_flags(int argc, char** argv, std::span<const Flag> flags) {
  constexpr int first_code = 256;  // above getopt_long()'s own results
  std::vector<option> known;
  std::vector<std::string> names;
  for (int code = first_code; const Flag& flag : flags) {
    known.push_back({flag.name, flag.takes == Flag::nothing ? no_argument : required_argument,
                     nullptr, code++});
    names.emplace_back(flag.name);
  }
  known.push_back({});
  std::set<int> given;
  for (int code = 0, word = optind;
       (code = getopt_long(argc, argv, "+:h", known.data(), nullptr)) != -1; word = optind) {
    if (code == 'h') {
      print_and_exit(usage);
    }
    if (code < first_code) {
      app::fail("{}\nRun with --help for usage.", code == ':'
                                                      ? fmt::format("{} needs a value", argv[word])
                                                      : app::name_unknown_flag(argv[word], names));
    }
    const Flag& flag = flags[code - first_code];
    if (flag.takes != Flag::a_value_for_each_device && !given.insert(code).second) {
      app::fail("--{} is given twice, and a run takes one", flag.name);
    }
    flag.apply();
  }
}

Options parse_options(int argc, char** argv) {
  using enum Flag::Takes;
  Options options;
  DeviceOptions& devices = options.devices;
  const auto device_name = [] {
    return fabric_names::plain_name("--name", optarg, compat::environment::longest_name);
  };
  const Flag flags[] = {
      {"dev", a_value_for_each_device, [&] { devices.specs.emplace_back(optarg); }},
      {"name", a_value_for_each_device, [&] { devices.names.push_back(device_name()); }},
      {"fabric", a_value, [&] { devices.fabric = optarg; }},
      {"address", a_value_for_each_device,
       [&] { devices.places.push_back(place_of_address(optarg)); }},
      {"link", a_value, [&] { devices.link = optarg; }},
      {"wait-active", nothing, [&] { options.wait_active = true; }},
      {"sysfs", nothing, [&] { options.sysfs = true; }},
      {"progress-cpu", a_value, [&] { options.progress_cpu = usable_cpu(optarg); }},
      {"counters", a_value, [&] { options.counters = optarg; }},
      {"stats", nothing, [&] { options.verdict.stats = true; }},
      {"require-traffic", nothing, [&] { options.verdict.require_traffic = true; }},
      {"verbose", nothing, [&] { options.verbose = true; }},
      {"version", nothing, [] { print_and_exit("rdmadev-run " RDMADEV_VERSION "\n"); }},
      {"help", nothing, [] { print_and_exit(usage); }}};
  apply_flags(argc, argv, flags);
  complete(devices);
  options.verdict.counts_packets = std::ranges::all_of(options.devices.specs, is_emulated);
  if (options.verdict.require_traffic && !options.verdict.counts_packets) {
    app::fail("--require-traffic is for an emulated device, and --dev names a card");
  }
  if (optind == argc) {
    app::fail("name a program, as in 'rdmadev-run -- ibv_devinfo'; --help has the options");
  }
  return options;
}

std::filesystem::path library_folder() {
  const auto here = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const auto in_build_tree = here / "../../lib/compat";
  return weakly_canonical(exists(in_build_tree / "libibverbs.so.1") ? in_build_tree
                                                                    : here / INSTALLED_LIBRARIES);
}

// To a list whose parts are separated by colons.
void prepend(const char* variable, const std::string& part) {
  const char* const others = std::getenv(variable);
  const bool has_others = others != nullptr && *others != '\0';
  setenv(variable, (part + (has_others ? fmt::format(":{}", others) : "")).c_str(), 1);
}

void put_libraries_first() {
  const std::filesystem::path folder = library_folder();
  // The loader would go on to the system's library without a word.
  if (!exists(folder / "libibverbs.so.1") || !exists(folder / compat::loader_hook_file) ||
      folder.string().find_first_of(":;") != std::string::npos) {
    app::fail("its libraries must be in {}, with no ':' or ';' in that path", folder.string());
  }
  // For a script that passes on only the variables that it knows.
  prepend("LD_LIBRARY_PATH", folder);
  // A run inside a run has the hook already.
  const std::string hook = folder / compat::loader_hook_file;
  if (const char* const hooks = std::getenv("LD_AUDIT");
      hooks == nullptr || std::strstr(hooks, hook.c_str()) == nullptr) {
    prepend("LD_AUDIT", hook);
    prepend("GLIBC_TUNABLES",
            fmt::format("{}{}", compat::spare_tls_tunable, compat::usual_spare_tls));
  }
}

void set_switch(const char* variable, bool on) {
  on ? setenv(variable, "1", 1) : unsetenv(variable);
}

// It gives the absolute path, since the program may change its working folder.
std::string make_counters_folder(const std::string& given) {
  std::error_code error;
  const std::string folder = std::filesystem::absolute(given, error);
  if (folder.empty() || folder.size() > compat::environment::longest_counters_folder) {
    app::fail("--counters takes a folder whose whole path has 1 to {} bytes",
              compat::environment::longest_counters_folder);
  }
  std::filesystem::create_directories(folder, error);
  if (error || access(folder.c_str(), W_OK | X_OK) != 0) {
    app::fail("--counters cannot write in {}: {}", folder,
              error ? error.message() : std::strerror(errno));
  }
  return folder;
}

void prepare(const Options& options) {
  put_libraries_first();
  app::use_fetched_firmware();
  for (const std::string& spec : publish_devices(options.devices, library_folder())) {
    if (options.verbose) {
      fmt::print(stderr, "rdmadev-run: the device is {}\n", spec);
    }
  }
  options.counters
      ? setenv(compat::environment::counters, make_counters_folder(*options.counters).c_str(), 1)
      : unsetenv(compat::environment::counters);
  set_switch(compat::environment::wait_active, options.wait_active);
  set_switch(compat::environment::verbose, options.verbose);
  set_switch(compat::environment::sysfs, options.sysfs);
  options.progress_cpu
      ? setenv(compat::environment::progress_cpu, std::to_string(*options.progress_cpu).c_str(), 1)
      : unsetenv(compat::environment::progress_cpu);
  if (options.sysfs) {
    show_kernel_paths(options.devices.names, library_folder() / "libibverbs.so.1");
  }
  const char* const fabric = std::getenv(compat::environment::fabric);
  arrange_verdict(options.verdict,
                  fabric != nullptr ? fabric : std::filesystem::temp_directory_path());
}

}  // namespace
}  // namespace run

int main(int argc, char** argv) {
  try {
    run::prepare(run::parse_options(argc, argv));
  } catch (const std::exception& error) {
    fmt::print(stderr, "rdmadev-run: {}\n", error.what());
    return run::own_failure;
  }
  execvp(argv[optind], &argv[optind]);
  const int error = errno;
  fmt::print(stderr, "rdmadev-run: cannot run '{}': {}\n", argv[optind], std::strerror(error));
  return error == ENOENT ? run::not_found : run::cannot_run;
}
