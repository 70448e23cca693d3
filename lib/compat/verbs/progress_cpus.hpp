// Chooses the CPUs that the progress thread runs on.
#pragma once

#include <sched.h>

#include <chrono>

namespace compat {

// A thread starts on the CPUs of its creator, which may be a reactor that is pinned to one CPU and
// never sleeps. So the progress thread moves to the process's CPUs to which no thread is pinned.
// There may be none, as when reactors have all CPUs but one and DPDK pins its control threads to
// that. It then takes those whose pinned threads sleep. rdmadev-run --progress-cpu overrides both.
class ProgressCpus {
 public:
  // The progress thread calls both.
  ProgressCpus();
  // Programs pin their threads at any time, so this looks again once a second.
  void follow_program(std::chrono::steady_clock::time_point now);

 private:
  bool is_fixed_ = false;
  cpu_set_t allowed_;
  cpu_set_t chosen_;
  std::chrono::steady_clock::time_point next_look_;
};

}  // namespace compat
