#include "lib/compat/verbs/progress_cpus.hpp"

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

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

void remove_cpus_of_pinned_threads(cpu_set_t& cpus) {
  const std::unique_ptr<DIR, int (*)(DIR*)> threads{opendir("/proc/self/task"), closedir};
  while (const dirent* const entry = threads ? readdir(threads.get()) : nullptr) {
    const auto thread = static_cast<pid_t>(std::strtol(entry->d_name, nullptr, 10));
    if (thread == 0 || std::count(progress_threads.begin(), progress_threads.end(), thread) != 0) {
      continue;
    }
    if (cpu_set_t pinned = cpus_of(thread); CPU_COUNT(&pinned) == 1) {
      CPU_AND(&pinned, &pinned, &cpus);
      CPU_XOR(&cpus, &cpus, &pinned);
    }
  }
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
  cpu_set_t wanted = allowed_;
  if (CPU_COUNT(&allowed_) > 1) {
    remove_cpus_of_pinned_threads(wanted);
  }
  sched_setaffinity(0, sizeof wanted, CPU_COUNT(&wanted) != 0 ? &wanted : &allowed_);
  chosen_ = cpus_of(0);
}

}  // namespace compat
