#include "lib/compat/verbs/progress_cpus.hpp"

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "lib/base/thread_state.hpp"
#include "lib/compat/call.hpp"

namespace compat {
namespace {

// Empty if the thread has ended. 0 is the caller.
cpu_set_t cpus_of(pid_t thread) noexcept {
  cpu_set_t cpus{};
  sched_getaffinity(thread, sizeof cpus, &cpus);
  return cpus;
}

// Taken as the library is loaded, which is before the program's own code can pin anything. It is
// what taskset or mpirun has granted.
const cpu_set_t cpus_of_process = cpus_of(0);

// These may have just one CPU too, and can share it.
std::array<std::atomic<pid_t>, most_devices> progress_threads{};

void remove_cpus(cpu_set_t& from, cpu_set_t removed) {
  CPU_AND(&removed, &removed, &from);
  CPU_XOR(&from, &from, &removed);
}

cpu_set_t best_of(const cpu_set_t& allowed) {
  cpu_set_t without_pinned = allowed;
  cpu_set_t without_busy = allowed;
  const std::unique_ptr<DIR, int (*)(DIR*)> threads{opendir("/proc/self/task"), closedir};
  while (const dirent* const entry = threads ? readdir(threads.get()) : nullptr) {
    const auto thread = static_cast<pid_t>(std::strtol(entry->d_name, nullptr, 10));
    if (thread == 0 || std::count(progress_threads.begin(), progress_threads.end(), thread) != 0) {
      continue;
    }
    if (const cpu_set_t pinned = cpus_of(thread); CPU_COUNT(&pinned) == 1) {
      remove_cpus(without_pinned, pinned);
      if (rdmadev::state_of_thread(thread) == rdmadev::ThreadState::runnable) {
        remove_cpus(without_busy, pinned);
      }
    }
  }
  if (CPU_COUNT(&without_pinned) != 0) {
    return without_pinned;
  }
  return CPU_COUNT(&without_busy) != 0 ? without_busy : allowed;
}

}  // namespace

ProgressCpus::ProgressCpus() : allowed_(cpus_of_process), chosen_(cpus_of(0)) {
  progress_threads[selected_device()] = gettid();
  if (const char* const given = std::getenv(environment::progress_cpu)) {
    cpu_set_t cpus{};
    CPU_SET(std::strtoul(given, nullptr, 10), &cpus);
    is_fixed_ = sched_setaffinity(0, sizeof cpus, &cpus) == 0;
    if (!is_fixed_) {
      std::fprintf(stderr, "rdmadev: --progress-cpu: this process may not use CPU %s\n", given);
    }
  }
}

void ProgressCpus::follow_program(std::chrono::steady_clock::time_point now) {
  if (is_fixed_ || now < next_look_) {
    return;
  }
  next_look_ = now + std::chrono::seconds{1};
  // An operator who has moved this thread, as with taskset -p, has the last word.
  if (const cpu_set_t present = cpus_of(0); !CPU_EQUAL(&present, &chosen_)) {
    allowed_ = present;
  }
  const cpu_set_t wanted = CPU_COUNT(&allowed_) > 1 ? best_of(allowed_) : allowed_;
  sched_setaffinity(0, sizeof wanted, &wanted);
  chosen_ = cpus_of(0);
}

}  // namespace compat
