// A piece of work in a process of its own, so that its crash or hang ends nothing else.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace info {

struct Step {
  // Runs in the child, and gives its exit status.
  std::function<int()> work;
  // Gets each line of its standard output and error. True starts the time limit anew.
  std::function<bool(const std::string& line)> on_line;
  std::chrono::seconds time_limit;
};

struct StepEnd {
  std::string failure;       // empty if the status was 0
  bool was_cut_off = false;  // by a signal, or by the time limit
};

// The caller must have no other thread.
StepEnd run_step(const Step& step);

// Work that becomes a program. The first word is its path.
std::function<int()> program(std::vector<std::string> words);

}  // namespace info
