#include <numeric>

#include "test/sim/network.hpp"

namespace rdmadev::sim {
namespace {

struct Congestion : Network {};

TEST_P(Congestion, AMarkDrawsACnpWhichSlowsThatQpUntilItRecovers) {
  add_nodes(2, GetParam());
  network.settings.bytes_per_second = 400e6;
  flows.emplace_back(nodes[0], nodes[1], 4);
  flows.emplace_back(nodes[0], nodes[1]);
  const auto before = completions_in(10ms);

  unsigned cnps = 0;
  bool marking = true;
  network.tap = [&](unsigned port, Bytes& frame) {
    const wire::Packet packet = parsed(frame);
    cnps += packet.opcode() == wire::cnp_opcode;
    if (marking && port == 0 && std::to_integer<int>(packet.network_header[1]) >> 2 == 1) {
      Switch::mark_congested(frame);
    }
  };
  run_for(20ms);
  const auto during = completions_in(10ms);
  EXPECT_GT(cnps, 0);
  EXPECT_LT(during[0], before[0] / 4);
  EXPECT_GT(during[1], before[1]);

  marking = false;
  run_for(40ms);
  EXPECT_GT(completions_in(10ms)[0], before[0] * 2 / 3);
  EXPECT_TRUE(flows[0].is_intact());
  EXPECT_GE(nodes[1].counter("emu_ecn_marked"), cnps);
  EXPECT_EQ(nodes[1].counter("emu_cnps_sent"), cnps);
  EXPECT_EQ(nodes[0].counter("emu_cnps_handled"), cnps);
  if (GetParam() == "emu_mlx5") {
    EXPECT_GE(nodes[1].counter("np_ecn_marked_roce_packets"), cnps);
    EXPECT_EQ(nodes[1].counter("np_cnp_sent"), cnps);
    EXPECT_EQ(nodes[0].counter("rp_cnp_handled"), cnps);
  }
}

TEST_P(Congestion, FourSendersIntoOneReceiverShareFairly) {
  constexpr double line_rate = 500e6;
  add_nodes(5, GetParam(), GetParam() == "emu_mlx4");
  // Their windows come to twice the queue.
  network.settings = {.bytes_per_second = line_rate, .mark_after = 150us, .drop_after = 1ms};
  for (unsigned sender = 1; sender <= 4; ++sender) {
    flows.emplace_back(nodes[sender], nodes[0]).goal = 800;
  }
  run_for(20ms);
  const uint64_t overflows = network.overflows();
  const auto shares = completions_in(60ms);
  const auto [least, most] = std::ranges::minmax(shares);
  const double used =
      std::reduce(shares.begin(), shares.end(), 0.0) * Flow::size / 0.060 / line_rate;
  fmt::print("Shares from {} to {} messages, and {:.0f}% of the link\n", least, most, 100 * used);
  EXPECT_GT(least, most * 2 / 3);
  EXPECT_GT(used, 0.7);
  EXPECT_EQ(network.overflows(), overflows);
  run_for(80ms);
  for (const Flow& flow : flows) {
    EXPECT_EQ(flow.completed, flow.goal);
    EXPECT_TRUE(flow.is_intact());
  }
}

TEST_P(Congestion, DscpAndPriorityReachTheWire) {
  constexpr unsigned dscp = 26;
  constexpr unsigned priority = 3;
  add_nodes(2, GetParam() + ",vlan=7");
  flows.emplace_back(nodes[0], nodes[1], dscp << 2, priority).goal = 1;
  network.tap = [&](unsigned, const Bytes& frame) {
    const wire::Packet packet = parsed(frame);
    EXPECT_EQ(load<wire::Ipv4Header>(packet.network_header).traffic_class >> 2, dscp);
    EXPECT_EQ(packet.vlan_control, priority << wire::vlan_priority_shift | 7);
  };
  EXPECT_EQ(completions_in(1ms)[0], 1);
}

INSTANTIATE_TEST_SUITE_P(, Congestion, testing::Values("emu_mlx5", "emu_mlx4", "emu_qedr"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace rdmadev::sim
