// One seed's run: a storm of faults, and then a calm in which all traffic must resume.
#pragma once

#include <cstdint>
#include <functional>

namespace rdmadev::sim {

struct Tally {
  uint64_t successes = 0;
  uint64_t failures = 0;
  uint64_t restarts = 0;
  uint64_t digest = 0;
};

// Ends the program if an invariant breaks.
void run_seed(uint64_t seed, Tally& tally);

// One storm after another, on one card of each family, none of which restarts.
void endure(const std::function<bool()>& goes_on, Tally& tally);

}  // namespace rdmadev::sim
