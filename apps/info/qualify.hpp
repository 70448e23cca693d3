// rdmadev-info --qualify: all that can be learnt of one card on its own, in one file.
#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace info {

struct Qualification {
  std::string spec;
  std::string path;  // of the report
  std::vector<std::string> eal_words;
  std::chrono::seconds time_limit;  // for each step, and each case of the conformance suite
};

// Call it before the EAL has started. Returns whether every step passed.
bool qualify(const Qualification& job);

}  // namespace info
