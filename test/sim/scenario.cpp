#include "test/sim/scenario.hpp"

#include <deque>

#include "test/sim/fabric.hpp"
#include "test/sim/node.hpp"
#include "test/support/memory_use.hpp"

namespace rdmadev::sim {
namespace {

constexpr unsigned node_count = 3;
constexpr Duration storm_length = 250ms;
// A server that restarts just after its MRA leaves its client waiting for 69 s.
constexpr Duration longest_recovery = 80s;

// qedr is rare because it takes longest to start.
std::string any_emulator() {
  const uint64_t lot = below(32);
  return lot == 0 ? "emu_qedr" : lot < 13 ? "emu_mlx4" : "emu_mlx5";
}

class Scenario {
 public:
  // RMPP, and NVMe if wanted, run between so many pairs of nodes.
  Scenario(Tally& tally, const std::array<std::string, node_count>& emulators, unsigned pairs,
           bool with_nvme)
      : tally_(tally) {
    const bool ipv6 = happens(0.3);
    // Faults come and go, and the links have their offloads in between, unless a node refuses them.
    for (const std::string& emulator : emulators) {
      const std::string spec = fmt::format(
          "{},{},offloads={}", emulator, fabric_.keys(nodes_.size()), happens(0.2) ? "off" : "on");
      nodes_.emplace_back(nodes_.size(), spec, ipv6);
    }
    for (unsigned port = 0; port < node_count; ++port) {
      workloads_.push_back(
          make_rc_traffic(nodes_[port], nodes_[(port + 1) % node_count], 7000, receipts_[port]));
    }
    for (unsigned port = 0; port < pairs; ++port) {
      const auto node = [&](unsigned after) -> Node& {
        return nodes_[(port + after) % node_count];
      };
      workloads_.push_back(make_rmpp_traffic(node(0), node(2), 0x30 + port));
      if (with_nvme) {
        workloads_.push_back(make_nvme_traffic(node(1), node(0), [this] { tick(); }));
      }
    }
    for (Node& node : nodes_) {
      start(node);
    }
  }

  void weather_a_storm() {
    next_turn_ = Clock::now();
    calm_at_ = next_turn_ + storm_length;
    while (Clock::now() < calm_at_ || next_turn_ != never) {
      tick();
    }
    for (const auto& workload : workloads_) {
      for (const uint64_t goal = workload->successes + 3; workload->successes < goal; tick()) {
        insist(Clock::now() < calm_at_ + longest_recovery, "{} does not resume", workload->name);
      }
    }
  }

  void finish() {
    for (Node& node : nodes_) {
      stop(node);
    }
    for (const auto& workload : workloads_) {
      tally_.successes += workload->successes;
      tally_.failures += workload->failures;
    }
    tally_.digest = tally_.digest * 31 + fabric_.digest();
  }

  bool may_restart = true;

 private:
  void start(Node& node) {
    node.start();
    for (const auto& workload : workloads_) {
      workload->attach(node);
    }
  }

  void stop(Node& node) {
    for (const auto& workload : workloads_) {
      workload->detach(node);
    }
    node.stop();
  }

  // Time runs the faster, the longer the network has been quiet.
  void tick() {
    if (Clock::now() >= next_turn_) {
      take_turn_for_the_worse();
    }
    for (const auto& workload : workloads_) {
      workload->step();
    }
    for (const Node& node : nodes_) {
      rdmadev_progress(node.device.get());
    }
    stride_ = fabric_.step() ? 20us : std::min<Duration>(stride_ * 3, 5ms);
    pass_time(stride_);
  }

  void take_turn_for_the_worse() {
    if (Clock::now() >= calm_at_) {
      fabric_.set_faults({});
      next_turn_ = never;
      return;
    }
    next_turn_ = Clock::now() + up_to(60ms);
    const unsigned victim = below(node_count);
    if (const uint64_t lot = below(10); lot < 7) {
      fabric_.set_any_faults();
    } else if (lot < 9) {
      fabric_.cut_off(victim, Clock::now() + up_to(100ms));
    } else if (may_restart && std::ranges::none_of(workloads_, [&](const auto& one) {
                 return one->is_blocked_on(nodes_[victim]);
               })) {
      restart(victim);
    }
  }

  // As after a crash: its own goodbyes reach nobody.
  void restart(unsigned port) {
    fabric_.cut_off(port, never);
    stop(nodes_[port]);
    fabric_.cut_off(port, Clock::now());
    start(nodes_[port]);
    ++tally_.restarts;
  }

  Tally& tally_;
  Fabric fabric_{node_count};
  std::deque<Node> nodes_;
  std::array<Receipts, node_count> receipts_;
  std::vector<std::unique_ptr<Workload>> workloads_;
  Duration stride_ = 20us;
  Time next_turn_;
  Time calm_at_;
};

}  // namespace

void run_seed(uint64_t seed, Tally& tally) try {
  begin_world(seed);
  const size_t before = test::dma_bytes_in_use();
  {
    const std::array emulators{any_emulator(), any_emulator(), any_emulator()};
    const bool with_nvme =
        happens(0.125) || emulators[0] == "emu_qedr" || emulators[1] == "emu_qedr";
    Scenario scenario{tally, emulators, 1, with_nvme};
    scenario.weather_a_storm();
    scenario.finish();
  }
  insist(test::dma_bytes_in_use() == before, "{} bytes of DMA memory have leaked",
         test::dma_bytes_in_use() - before);
} catch (const std::exception& error) {
  report_violation(error.what());
}

void endure(const std::function<bool()>& goes_on, Tally& tally) {
  begin_world(0);
  Scenario scenario{tally, {"emu_mlx5", "emu_mlx4", "emu_qedr"}, node_count, true};
  scenario.may_restart = false;
  while (goes_on()) {
    scenario.weather_a_storm();
  }
  scenario.finish();
}

}  // namespace rdmadev::sim
