#include <fcntl.h>
#include <fmt/chrono.h>
#include <poll.h>
#include <rte_launch.h>
#include <rte_lcore.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "apps/common/device.hpp"
#include "apps/common/eal.hpp"
#include "apps/nvmf/idler.hpp"
#include "apps/nvmf/options.hpp"
#include "apps/nvmf/reloader.hpp"
#include "apps/nvmf/telemetry.hpp"
#include "lib/nvmf/target.hpp"

namespace nvmf {
namespace {

std::atomic<bool> is_asked_to_stop = false;
std::atomic<bool> is_asked_to_reload = false;

void handle_signals() {
  struct sigaction stop{};
  stop.sa_handler = [](int) { is_asked_to_stop = true; };
  stop.sa_flags = SA_RESTART;
  sigaction(SIGINT, &stop, nullptr);
  sigaction(SIGTERM, &stop, nullptr);
  std::signal(SIGHUP, [](int) { is_asked_to_reload = true; });
  // Neither a log that nobody reads nor a file size limit is a reason to drop the hosts.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

// Each file takes three descriptors, and the usual soft limit is 1,024.
void raise_descriptor_limit() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

// Once hosts are served, a log that is not read must not hold them up.
void print_unless_blocked(const std::string& line) {
  if (pollfd output{.fd = STDOUT_FILENO, .events = POLLOUT}; poll(&output, 1, 0) == 1) {
    dprintf(STDOUT_FILENO, "%s\n", line.c_str());
  }
}

void log_line(const std::string& line) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  print_unless_blocked(
      fmt::format("{:%FT%T}.{:03}Z {}", fmt::gmtime(now.tv_sec), now.tv_nsec / 1'000'000, line));
}

void print_line(const std::string& line) {
  std::printf("%s\n", line.c_str());
  std::fflush(stdout);
}

void list(Subsystems& subsystems) {
  for (const auto& entry : std::span(subsystems.all()).subspan(1)) {
    const Subsystem& subsystem = *entry;
    if (subsystem.allows_any_host) {
      print_line(subsystem.nqn + ", for any host");
    } else if (subsystem.allowed_hosts.empty()) {
      print_line(fmt::format("{}, for no host: {}", subsystem.nqn, host_remedy));
    } else {
      print_line(subsystem.nqn);
    }
    for (const std::string& host : subsystem.allowed_hosts) {
      print_line("  host " + host);
    }
    if (subsystem.namespaces->empty()) {
      print_line("  no namespace");
    }
    for (const auto& space : *subsystem.namespaces) {
      print_line(fmt::format("  namespace {}: {}", space->nsid(), space->description()));
    }
  }
}

std::string list_of(const std::vector<PortAddress>& addresses) {
  std::string list;
  for (const PortAddress& address : addresses) {
    list += address.address + ", ";
  }
  return list;
}

bool names_lcores(const std::vector<std::string>& words) {
  return std::ranges::any_of(words, [](const std::string& word) {
    return word.starts_with("-l") || word.starts_with("-c") || word.starts_with("--lcores");
  });
}

struct Threads {
  Target& target;
  Reloader& reloader;
  bool busy_poll;
  std::atomic<unsigned> started = 1;
  std::atomic<unsigned> ended = 0;  // ThreadSanitizer cannot see the EAL's own wait
  std::atomic<bool> has_ended = false;

  void run(unsigned thread) {
    Idler idler;
    while (!has_ended.load(std::memory_order_relaxed)) {
      const Time now = Clock::now();
      const Activity activity = target.poll(thread, now);
      if (thread == 0) {
        obey_signals();
      }
      if (!busy_poll) {
        idler.after(activity, now);
      }
    }
  }

  void obey_signals() {
    if (is_asked_to_reload) {
      is_asked_to_reload = false;
      target.resize_namespaces();
      reloader.ask();
    }
    if (is_asked_to_stop) {
      target.stop();
    }
    if (target.has_stopped()) {
      has_ended = true;
    }
  }
};

}  // namespace

int serve(const Options& options) {
  // A disk must not take the place of a standard stream that is closed, and so get the log.
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) {
      open("/dev/null", O_RDWR);
    }
  }
  raise_descriptor_limit();
  if (options.serve->only_check) {
    Subsystems subsystems(options.serve->subsystems, print_line, Namespace::Purpose::check);
    list(subsystems);
    return 0;
  }
  handle_signals();
  const app::Eal eal({.program = program,
                      .words = options.eal,
                      .devices = options.serve->devices,
                      .telemetry = true});
  // The EAL takes every CPU by default, which is more than anybody expects a target to spin on.
  const unsigned lcores = names_lcores(options.eal) ? rte_lcore_count() : 1;
  if (!names_lcores(options.eal)) {
    eal.unpin();
  }
  std::vector<rdmadev::Device> owners;
  std::vector<rdmadev_device*> devices;
  for (const std::string& spec : options.serve->devices) {
    devices.push_back(owners.emplace_back(rdmadev::open(spec.c_str())).get());
  }
  if (std::ranges::any_of(options.serve->devices, app::allows_no_iommu)) {
    Mapping::use_hugepages();
  }
  Target target(devices, {options.serve->subsystems, options.port, lcores, log_line,
                          options.type_of_service});
  const Telemetry telemetry(target.subsystems());
  list(target.subsystems());
  print_line(fmt::format("listening on {}port {}, with {} lcore{}",
                         list_of(target.subsystems().addresses()), options.port, lcores,
                         lcores == 1 ? "" : "s"));

  Reloader reloader(target, options.serve->config_file);
  Threads threads{target, reloader, options.serve->busy_poll};
  if (lcores > 1) {
    const auto work = [](void* argument) {
      auto& shared = *static_cast<Threads*>(argument);
      shared.run(shared.started++);
      ++shared.ended;
      return 0;
    };
    rte_eal_mp_remote_launch(work, &threads, SKIP_MAIN);
  }
  threads.run(0);
  rte_eal_mp_wait_lcore();
  (void)threads.ended.load();
  reloader.stop();
  target.finish();
  print_unless_blocked("stopped");
  return 0;
}

}  // namespace nvmf
