// Starts DPDK and the device when the program first needs them.
#include "lib/compat/session.hpp"

#include <fmt/core.h>
#include <rdmadev_mad.h>
#include <rdmadev_net.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <future>
#include <thread>

#include "lib/compat/call.hpp"
#include "lib/compat/environment.hpp"
#include "lib/compat/verbs/objects.hpp"
#include "lib/compat/verbs/progress.hpp"

namespace compat {

bool in_forked_child = false;

namespace {

struct Session {
  int error = 0;
  rdmadev_device* device = nullptr;
  rdmadev_info info{.size = sizeof info};
  rdmadev_port_info port{.size = sizeof port};
  std::thread thread;
};

void tell(std::string_view text) {
  std::fprintf(stderr, "rdmadev: %.*s\n", static_cast<int>(text.size()), text.data());
}

// A program could only say that it found no device, so these failures are always told.
[[noreturn]] void give_up(int code, std::string_view reason) {
  tell(reason);
  throw Failure{code};
}

void insist(int rdmadev_result) {
  if (rdmadev_result < 0) {
    give_up(-rdmadev_result, rdmadev_error());
  }
}

// The EAL pins its caller, and starts a thread for each further lcore. So it gets one lcore, and
// this thread then goes back to the program's CPUs.
void start_eal(bool emulated) {
  cpu_set_t allowed;
  sched_getaffinity(getpid(), sizeof allowed, &allowed);
  std::string cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) {
      cpus += fmt::format("{}{}", cpus.empty() ? "" : ",", cpu);
    }
  }
  std::vector<std::string> words = {"rdmadev",
                                    fmt::format("--lcores=0@({})", cpus),
                                    "--no-pci",
                                    "--no-shconf",
                                    "--no-telemetry",
                                    "--log-level=lib.*:error",
                                    "--log-level=pmd.*:error"};
  if (emulated) {
    words.insert(words.end(), {"--no-huge", "-m", "1024"});
  } else {
    words.emplace_back("--in-memory");
  }
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  if (rte_eal_init(static_cast<int>(words.size()), arguments.data()) < 0) {
    give_up(ENODEV, fmt::format("cannot start DPDK's EAL: {}{}", rte_strerror(rte_errno),
                                emulated ? ""
                                         : "; a card needs hugepages that you may use: reserve "
                                           "them with 'dpdk-hugepages.py --setup 1G'"));
  }
}

void await_active(Session& session) {
  constexpr std::chrono::seconds patience{120};
  constexpr uint32_t microseconds_between_looks = 10'000;
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (session.port.state != RDMADEV_PORT_ACTIVE) {
    if (std::chrono::steady_clock::now() > deadline) {
      give_up(ETIMEDOUT, fmt::format("--wait-active: the port is not active after {} s; on "
                                     "InfiniBand, run a subnet manager at the other end",
                                     patience.count()));
    }
    do {
      rdmadev_progress(session.device);
    } while (rdmadev_wait(session.device, microseconds_between_looks) != 0);
    insist(rdmadev_query_port(session.device, &session.port));
  }
}

void open_device(Session& session) {
  if (!has_device()) {
    give_up(ENODEV, "there is no device: start the program with rdmadev-run");
  }
  const std::string spec = std::getenv(environment::device);
  // The program may be a DPDK application itself.
  if (rte_lcore_count() == 0) {
    start_eal(spec.starts_with("emu_"));
  }
  insist(rdmadev_open(spec.c_str(), &session.device));
  insist(rdmadev_query(session.device, &session.info));
  insist(rdmadev_query_port(session.device, &session.port));
  insist(session.port.link_layer == RDMADEV_LINK_LAYER_ETHERNET
             ? rdmadev_net_start(session.device)
             : rdmadev_mad_start(session.device));
  if (std::getenv(environment::wait_active) != nullptr) {
    await_active(session);
  }
}

// The program's signals are for its own threads. The EAL's threads inherit this one's mask.
template <class Work>
std::thread thread_without_signals(Work work) {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) {
    sigdelset(&blocked, fault);
  }
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  std::thread thread{std::move(work)};
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

std::atomic<Session*> running_session = nullptr;

// As a destructor it follows the program's own exit handlers, which may still wait for events. The
// device stays open, since other threads may be using it. The kernel resets a card afterwards.
[[gnu::destructor]] void stop_at_exit() {
  if (running_session != nullptr && !in_forked_child) {
    const Uncancellable scope;
    progress().stop();
    // A signal handler may have called exit() on a thread that holds a lock which it needs.
    const timespec deadline{.tv_sec = std::time(nullptr) + 3};
    pthread_timedjoin_np(running_session.load()->thread.native_handle(), nullptr, &deadline);
  }
}

Session* start_session() {
  pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });
  auto* const started = new Session;
  std::promise<void> opened;
  const std::future<void> done = opened.get_future();
  started->thread = thread_without_signals([started, opened = std::move(opened)]() mutable {
    started->error = errno_of([&] { open_device(*started); });
    pthread_setname_np(pthread_self(), "rdmadev");
    opened.set_value();
    if (started->error == 0) {
      progress().watch([started] { return forward_events(started->device); });
      progress().run(started->device, started->info.doorbell == RDMADEV_DOORBELL_TRAPPED);
    }
  });
  done.wait();
  running_session = started;
  return started;
}

Session& session() {
  static Session* const instance = start_session();
  return *instance;
}

const Session& open_session() {
  const Session& current = session();
  require(current.error == 0, current.error, "the device could not be opened");
  return current;
}

}  // namespace

bool has_device() { return std::getenv(environment::device) != nullptr; }
rdmadev_device* device() { return open_session().device; }
const rdmadev_info& device_info() { return open_session().info; }
bool is_infiniband() { return open_session().port.link_layer == RDMADEV_LINK_LAYER_INFINIBAND; }

void watch(std::function<bool()> look) { progress().watch(std::move(look)); }

bool is_exiting() { return progress().is_stopping(); }

void explain(const char* reason) {
  if (is_verbose()) {
    tell(reason);
  }
}

}  // namespace compat
