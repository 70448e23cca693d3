// Starts DPDK's environment from a list of words.
#pragma once

#include <rte_eal.h>

#include <algorithm>
#include <string>
#include <vector>

namespace rdmadev {

// The first word is the program's name. After a failure, rte_errno has the cause.
inline bool start_eal(std::vector<std::string> words) {
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  return rte_eal_init(static_cast<int>(words.size()), arguments.data()) >= 0;
}

}  // namespace rdmadev
