// rdmadev-run: starts a program with rdmadev's libibverbs, librdmacm and libibumad.
#include <getopt.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "apps/common/failure.hpp"
#include "apps/run/kernel_paths.hpp"
#include "apps/run/seat.hpp"
#include "lib/compat/environment.hpp"

namespace run {
namespace {

// As env(1) has them, so that they stand apart from the program's own.
constexpr int own_failure = 125;
constexpr int cannot_run = 126;
constexpr int not_found = 127;

constexpr const char* usage = R"(Usage: rdmadev-run [OPTION]... -- PROGRAM [ARGUMENT]...

Runs an unmodified libibverbs, librdmacm or libibumad program on rdmadev.

  --dev SPEC     the device: a card, as in 0000:3b:00.0,ip=192.0.2.1/24, or an emulator
                 with any keys, as in emu_mlx4 or emu_mlx5,drop=0.01 (emu_mlx5)
  --fabric NAME  joins the other run that gives this name (the name 'default')
  --link eth|ib  the emulated port's kind (eth)
  --wait-active  the program's first use of the device waits for an active port
  --sysfs        shows the device in /sys and /dev, in a mount namespace; UCX needs it
  --verbose      prints the device, the ports that it listens on, and why calls fail
  --version      prints the version
  --help         prints this text

Two runs on a fabric are 192.0.2.1 and 192.0.2.2, in the order that they start:

  rdmadev-run -- rping -s -C 3 &
  sleep 1; rdmadev-run -- rping -c -C 3 -v -a 192.0.2.1
)";

struct Options {
  std::string dev = "emu_mlx5";
  std::optional<std::string> fabric;
  std::optional<std::string> link;
  bool wait_active = false;
  bool sysfs = false;
  bool verbose = false;
};

// Leaves optind at the program.
Options parse_options(int argc, char** argv) {
  constexpr std::array<option, 9> known{{{"dev", required_argument, nullptr, 'd'},
                                         {"fabric", required_argument, nullptr, 'f'},
                                         {"link", required_argument, nullptr, 'l'},
                                         {"wait-active", no_argument, nullptr, 'w'},
                                         {"sysfs", no_argument, nullptr, 's'},
                                         {"verbose", no_argument, nullptr, 'v'},
                                         {"version", no_argument, nullptr, 'V'},
                                         {"help", no_argument, nullptr, 'h'}}};
  Options options;
  for (int letter = 0; (letter = getopt_long(argc, argv, "+h", known.data(), nullptr)) != -1;) {
    switch (letter) {
      case 'd':
        options.dev = optarg;
        break;
      case 'f':
        options.fabric = optarg;
        break;
      case 'l':
        options.link = optarg;
        break;
      case 'w':
        options.wait_active = true;
        break;
      case 's':
        options.sysfs = true;
        break;
      case 'v':
        options.verbose = true;
        break;
      case 'V':
        fmt::print("rdmadev-run {}\n", RDMADEV_VERSION);
        std::exit(0);
      case 'h':
        fmt::print("{}", usage);
        std::exit(0);
      default:
        app::fail("run with --help for usage");
    }
  }
  if (options.link && options.link != "eth" && options.link != "ib") {
    app::fail("--link is '{}', and must be eth or ib", *options.link);
  }
  if (optind == argc) {
    app::fail("name a program, as in 'rdmadev-run -- ibv_devinfo'; --help has the options");
  }
  return options;
}

// The KEY=VALUE parts of a specification, without spaces and without what stands in brackets.
class Keys {
 public:
  explicit Keys(std::string_view spec) {
    int depth = 0;
    for (const char letter : spec) {
      depth += (letter == '[' ? 1 : 0) - (letter == ']' ? 1 : 0);
      if (depth == 0 && letter != ' ') {
        text_ += letter;
      }
    }
  }

  bool has(std::string_view key, std::string_view value = {}) const {
    return text_.find(fmt::format(",{}={}", key, value)) != std::string::npos;
  }

 private:
  std::string text_;
};

// An emulator with no link of its own joins the fabric. The user's keys win over those of the seat.
std::string device_spec(const Options& options) {
  std::string spec = options.dev;
  if (!spec.starts_with("emu_")) {
    if (options.fabric || options.link) {
      app::fail("--fabric and --link are for an emulated device, and --dev names a card");
    }
    return spec;
  }
  if (options.link) {
    spec += ",link=" + *options.link;
  }
  const Keys keys{spec};
  if (keys.has("port") || keys.has("cable") || keys.has("fd") || keys.has("fabric")) {
    if (options.fabric) {
      app::fail("--dev gives the device a link already, so it cannot join a --fabric");
    }
    return spec;
  }
  const Seat seat = take_seat(options.fabric.value_or("default"));
  const auto add = [&](std::string_view key, const std::string& value) {
    spec += keys.has(key) ? "" : fmt::format(",{}={}", key, value);
  };
  add("fabric", seat.fabric.string());
  add("end", std::to_string(seat.end));
  // A run that takes another's place has its MAC and GUID too, which the peer has learnt.
  add("mac", fmt::format("02:00:c0:00:02:{:02x}", seat.end + 1));
  if (keys.has("link", "ib")) {
    add("lid", "0");
  } else {
    add("ip", fmt::format("192.0.2.{}/24", seat.end + 1));
  }
  return spec;
}

std::filesystem::path library_folder() {
  const auto here = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const auto in_build_tree = here / "../../lib/compat";
  return weakly_canonical(exists(in_build_tree / "libibverbs.so.1") ? in_build_tree
                                                                    : here / INSTALLED_LIBRARIES);
}

void put_libraries_first() {
  const std::filesystem::path folder = library_folder();
  // The loader would go on to the system's library without a word.
  if (!exists(folder / "libibverbs.so.1") ||
      folder.string().find_first_of(":;") != std::string::npos) {
    app::fail("its libraries must be in {}, with no ':' or ';' in that path", folder.string());
  }
  const char* const others = std::getenv("LD_LIBRARY_PATH");
  const bool has_others = others != nullptr && *others != '\0';
  const std::string path = folder.string() + (has_others ? fmt::format(":{}", others) : "");
  setenv("LD_LIBRARY_PATH", path.c_str(), 1);
}

void set_switch(const char* variable, bool on) {
  on ? setenv(variable, "1", 1) : unsetenv(variable);
}

void prepare(const Options& options) {
  put_libraries_first();
  const std::string spec = device_spec(options);
  if (options.verbose) {
    fmt::print(stderr, "rdmadev-run: the device is {}\n", spec);
  }
  if (const Keys keys{spec}; options.sysfs) {
    show_kernel_paths(!keys.has("roce", "v1") && !keys.has("model", "plain") &&
                      !keys.has("link", "ib"));
  }
  setenv(compat::environment::device, spec.c_str(), 1);
  set_switch(compat::environment::wait_active, options.wait_active);
  set_switch(compat::environment::verbose, options.verbose);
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
