// Opens each device when the program first needs it.
#include "lib/compat/session.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <rdmadev_mad.h>
#include <rdmadev_net.h>
#include <rte_log.h>
#include <semaphore.h>

#include <bit>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>

#include "lib/compat/call.hpp"
#include "lib/compat/environment.hpp"
#include "lib/compat/fabric_sockets.hpp"
#include "lib/compat/verbs/memory_monitor.hpp"
#include "lib/compat/verbs/objects.hpp"
#include "lib/compat/verbs/private_eal.hpp"
#include "lib/compat/verbs/progress.hpp"
#include "lib/compat/verbs/reporting.hpp"
#include "lib/emu/fabric/member_file.hpp"

namespace compat {

namespace {

unsigned forks_with_open_device = 0;

// The threads that the progress thread starts inherit its name.
constexpr const char* thread_name = "rdmadev";
thread_local bool is_progress_thread = false;

struct Session {
  std::atomic<bool> has_tried = false;
  int error = 0;
  rdmadev_device* device = nullptr;
  rdmadev_info info{.size = sizeof info};
  rdmadev_port_info port{.size = sizeof port};
  // A std::thread keeps memory that only it can reach, which leak checkers report in a forked
  // child.
  pthread_t thread{};
  sem_t has_finished_opening{};
  std::atomic<unsigned> contexts = 0;
  // It has been used with no DeviceUse, so it is never closed.
  std::atomic<bool> stays_open = false;
  bool needs_eal = false;
  bool is_further_member = false;
  // The progress thread has been started, and has not been joined.
  std::atomic<bool> is_running = false;
  // It was open at the fork() that made this process, or an ancestor.
  bool is_inherited = false;
};

struct Sessions {
  std::mutex mutex;           // for opening and closing
  std::optional<Origin> eal;  // once the hidden EAL has been started
  std::array<Session, most_devices> of_device;
};

Sessions& sessions() {
  // Never destroyed: the program's threads may go on calling while it exits.
  static auto* const instance = new Sessions;
  return *instance;
}

Session& session() { return sessions().of_device[selected_device()]; }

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

// Under Linux the port came up long before the program started, so it hears nothing of that.
void discard_start_up_events(rdmadev_device* device) {
  for (rdmadev_event event; rdmadev_get_event(device, &event) == 0;) {
    if (event.type == RDMADEV_EVENT_DEVICE_FATAL) {
      give_up(EIO, "the device failed while it was opened");
    }
  }
}

// Another process of this run has the place that the launcher reserved.
int open_at_free_place(Session& session, const char* fabric, const std::string& spec) {
  const auto reservation = rdmadev::emu::fabric::reserve_place(fabric);
  if (!reservation) {
    const int error = errno;
    give_up(error, fmt::format("no place on the fabric {}: {}", fabric,
                               error == EBUSY ? "it is full" : std::strerror(error)));
  }
  const bool has_ip = spec.find("link=ib") == std::string::npos;
  const std::string whole_spec = spec + environment::keys_of_place(reservation->place, has_ip);
  explain(("this process's device is " + whole_spec).c_str());
  session.is_further_member = true;
  return rdmadev_open(whole_spec.c_str(), &session.device);
}

void open_device(Session& session) {
  const char* const spec = environment::value_for(environment::device, selected_device());
  if (spec == nullptr) {
    give_up(ENODEV, "there is no device: start the program with rdmadev-run");
  }
  const char* const fabric = std::getenv(environment::fabric);
  const char* const further =
      environment::value_for(environment::further_device, selected_device());
  const bool has_further_places = fabric != nullptr && further != nullptr;
  if (session.is_inherited && !has_further_places) {
    give_up(ENODEV,
            "the device belongs to the parent process, which had it open at fork(): open it only "
            "after forking, or use threads");
  }
  rte_log_set_level_pattern("lib.rdmadev", RTE_LOG_ERR);
  session.needs_eal = needs_eal(spec);
  if (session.needs_eal && sessions().eal && sessions().eal->is_inherited()) {
    give_up(ENODEV, "port= needs the EAL, which belongs to the parent process");
  }
  if (session.needs_eal && !sessions().eal) {
    sessions().eal.emplace();
    if (const std::string trouble = start_private_eal(); !trouble.empty()) {
      give_up(ENODEV, trouble);
    }
  }
  session.is_further_member = false;
  const int opened = rdmadev_open(spec, &session.device);
  insist(opened == -EBUSY && has_further_places ? open_at_free_place(session, fabric, further)
                                                : opened);
  memory_monitor::start(session.device);
  reporting::count_opening();
  insist(rdmadev_query(session.device, &session.info));
  insist(rdmadev_query_port(session.device, &session.port));
  insist(session.port.link_layer == RDMADEV_LINK_LAYER_ETHERNET
             ? rdmadev_net_start(session.device)
             : rdmadev_mad_start(session.device));
  if (std::getenv(environment::wait_active) != nullptr) {
    await_active(session);
  }
  discard_start_up_events(session.device);
}

void close_device(Session& session) {
  memory_monitor::stop();
  if (session.device != nullptr) {
    rdmadev_close(std::exchange(session.device, nullptr));
  }
}

// The program's signals are for its own threads. The EAL's threads inherit this one's mask.
void start_without_signals(pthread_t& thread, void* (*work)(void*), void* argument) {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) {
    sigdelset(&blocked, fault);
  }
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  const int error = pthread_create(&thread, nullptr, work, argument);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  require(error == 0, error, "cannot start a thread");
}

// Whether any device has been opened. Until then, exit() has nothing to stop.
std::atomic<bool> has_started_any = false;

// As a destructor it follows the program's own exit handlers, which may still wait for events. The
// devices stay open, since other threads may be using them. The kernel resets a card afterwards.
[[gnu::destructor]] void stop_at_exit() {
  if (!has_started_any) {
    return;
  }
  const Uncancellable scope;
  // A signal handler may have called exit() on a thread that holds a lock which a stop needs.
  const timespec deadline{.tv_sec = std::time(nullptr) + 3};
  for (const DeviceNumber number : all_devices()) {
    if (const DeviceScope on{number}; session().is_running) {
      progress().stop();
    }
  }
  for (const Session& each : sessions().of_device) {
    if (each.is_running) {
      pthread_timedjoin_np(each.thread, nullptr, &deadline);
    }
  }
}

void close_if_unused(Session& current) {
  if (current.contexts != 0 || current.stays_open || current.needs_eal) {
    return;
  }
  const Uncancellable scope;
  const HiddenAccesses hidden;
  if (current.is_running.exchange(false)) {
    progress().stop();
    pthread_join(current.thread, nullptr);
    progress().reset();
    close_device(current);
  }
  current.has_tried = false;
}

// A daemon may look at a device, close it, fork, and open it in the child. Closing waits until
// the fork, since many programs open and close it again and again, and a card takes seconds.
void before_fork() {
  sessions().mutex.lock();
  for (const DeviceNumber number : all_devices()) {
    const DeviceScope on{number};
    close_if_unused(session());
  }
}

void after_fork_in_child() {
  memory_monitor::stop_in_forked_child();
  Progress::forget_in_forked_child();
  sessions().mutex.unlock();
  const auto is_open = [](const Session& each) { return each.device != nullptr || each.needs_eal; };
  if (std::ranges::none_of(sessions().of_device, is_open)) {
    return;
  }
  ++forks_with_open_device;
  for (Session& each : sessions().of_device) {
    const bool is_inherited = each.is_inherited || is_open(each);
    std::construct_at(&each)->is_inherited = is_inherited;
  }
}

// The progress thread opens the device, so that an EAL changes nothing about the program's threads.
void* run_progress_thread(void* its_session) {
  Session& started = *static_cast<Session*>(its_session);
  const DeviceScope on{static_cast<DeviceNumber>(&started - sessions().of_device.data())};
  pthread_setname_np(pthread_self(), thread_name);
  is_progress_thread = true;
  const int error = started.error = errno_of([&] {
    open_device(started);
    // Creating it may fail, which only this part can report.
    progress();
  });
  if (error != 0) {
    close_device(started);
  }
  sem_post(&started.has_finished_opening);
  if (error == 0) {
    progress().run(started.device);
  }
  return nullptr;
}

void start_session(Session& started) {
  static std::once_flag once;
  std::call_once(once, [] {
    pthread_atfork(before_fork, [] { sessions().mutex.unlock(); }, after_fork_in_child);
  });
  sem_init(&started.has_finished_opening, 0, 0);
  has_started_any = true;
  start_without_signals(started.thread, run_progress_thread, &started);
  // A signal interrupts the wait.
  while (sem_wait(&started.has_finished_opening) != 0) {
  }
  if (started.error != 0) {
    pthread_join(started.thread, nullptr);
  }
  started.is_running = started.error == 0;
  // The heap may have room the next time.
  started.has_tried = started.error != ENOMEM;
}

Session& open_session() {
  Session& current = session();
  if (!current.has_tried || current.error != 0) {
    const std::lock_guard lock{sessions().mutex};
    if (!current.has_tried) {
      start_session(current);
    }
    require(current.error == 0, current.error, "the device could not be opened");
  }
  return current;
}

}  // namespace

unsigned fork_count() { return forks_with_open_device; }

DeviceUse::DeviceUse() {
  const std::lock_guard lock{sessions().mutex};
  ++session().contexts;
}

DeviceUse::~DeviceUse() { --sessions().of_device[device].contexts; }

rdmadev_device* device() {
  if (session().contexts == 0 && !is_progress_thread) {
    session().stays_open = true;
  }
  return open_session().device;
}

bool is_further_member() { return open_session().is_further_member; }

const rdmadev_info& device_info() { return open_session().info; }
bool is_infiniband() { return open_session().port.link_layer == RDMADEV_LINK_LAYER_INFINIBAND; }

bool has_other_threads() {
  const auto is_the_programs = [](const std::filesystem::directory_entry& task) {
    std::string name;
    return std::getline(std::ifstream{task.path() / "comm"}, name) && name != thread_name;
  };
  return std::ranges::count_if(std::filesystem::directory_iterator{"/proc/self/task"},
                               is_the_programs) > 1;
}

void watch(std::function<bool()> look) { progress().watch(std::move(look)); }

bool is_exiting() { return progress().is_stopping(); }

void explain(const char* reason) {
  if (is_verbose()) {
    tell(reason);
  }
}

}  // namespace compat

unsigned rdmadev_compat_member_number() {
  const auto last_byte_of_ipv4_address = []() -> unsigned {
    compat::select_device(0);
    const compat::DeviceUse use;
    rdmadev_gid gid;
    for (uint32_t index = 0; rdmadev_query_gid(compat::device(), index, &gid) == 0; ++index) {
      if (const auto address = std::bit_cast<in6_addr>(gid); IN6_IS_ADDR_V4MAPPED(&address)) {
        return address.s6_addr[15];
      }
    }
    return 0;
  };
  return compat::has_device() ? compat::result_or_null(last_byte_of_ipv4_address) : 0;
}
