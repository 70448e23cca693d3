#include "test/sim/soak_member.hpp"

#include <deque>
#include <fstream>

#include "test/support/memory_use.hpp"

namespace rdmadev::sim {
namespace {

// Slow enough for all members to share one CPU. A server that is killed just after its MRA would
// leave its client waiting for 69 s.
constexpr Pace pace{.log_slowdown = 3, .patience = 5s};
constexpr Duration nap = 5ms;

void note_holdings(SoakBoard::Holdings& holdings) {
  holdings.memory = test::heap_bytes_in_use() + DmaMemory::bytes_in_use();
  holdings.descriptors =
      std::ranges::distance(std::filesystem::directory_iterator{"/proc/self/fd"});
  size_t rings = 0;
  std::ifstream maps{"/proc/self/maps"};
  for (std::string line; std::getline(maps, line);) {
    rings += line.find("/ring-") != std::string::npos;
  }
  holdings.rings = rings;
}

struct Direction {
  std::unique_ptr<Workload> traffic;
  SoakBoard::Pair& pair;
};

}  // namespace

void run_member(unsigned place, const Fabric& fabric, SoakBoard& board) try {
  constexpr std::array emulators{"emu_mlx5", "emu_mlx4", "emu_qedr"};
  std::deque<Node> nodes;
  for (unsigned any = 0; any < soak_members; ++any) {
    nodes.emplace_back(
        any, fmt::format("{},{}", emulators[any % emulators.size()], fabric.keys(any)), false);
  }
  Node& self = nodes[place];
  self.start();
  std::vector<Direction> directions;
  for (unsigned from = 0; from < soak_members; ++from) {
    for (unsigned to = 0; to < soak_members; ++to) {
      if (SoakBoard::Pair& pair = board.pairs[from][to]; (from == place) != (to == place)) {
        directions.push_back(
            {make_rc_traffic(nodes[from], nodes[to], 7000 + from, pair.receipts, pace), pair});
        directions.back().traffic->attach(self);
      }
    }
  }

  for (Time next_note{}; !board.is_over; sleep_for(nap)) {
    for (auto& [traffic, pair] : directions) {
      traffic->step();
      pair.successes += std::exchange(traffic->successes, 0);
      pair.failures += std::exchange(traffic->failures, 0);
    }
    rdmadev_progress(self.device.get());
    if (Clock::now() >= next_note) {
      note_holdings(board.holdings[place]);
      next_note = Clock::now() + 250ms;
    }
  }

  for (const Direction& direction : directions) {
    direction.traffic->detach(self);
  }
  self.stop();
  insist(DmaMemory::bytes_in_use() == 0, "DMA memory has leaked");
} catch (const std::exception& error) {
  report_violation(error.what());
}

}  // namespace rdmadev::sim
