// One process of the fabric's soak. It has RC traffic to and from each of the others.
#pragma once

#include <atomic>

#include "test/sim/fabric.hpp"
#include "test/sim/node.hpp"

namespace rdmadev::sim {

// Two of each family.
inline constexpr unsigned soak_members = 6;

// Memory that all the processes share. It outlasts a member that is killed.
struct SoakBoard {
  struct Pair {
    Receipts receipts;
    std::atomic<uint64_t> successes;
    std::atomic<uint64_t> failures;
  };

  // What a member holds now.
  struct Holdings {
    std::atomic<size_t> memory;  // heap and DMA, in bytes
    std::atomic<size_t> rings;   // that it has mapped
    std::atomic<size_t> descriptors;
  };

  std::array<std::array<Pair, soak_members>, soak_members> pairs;  // by client, then server
  std::array<Holdings, soak_members> holdings;
  std::atomic<bool> is_over;
};

// Returns when the soak is over. It ends the process if an invariant breaks.
void run_member(unsigned place, const Fabric& fabric, SoakBoard& board);

}  // namespace rdmadev::sim
