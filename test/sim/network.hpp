// Steady WRITEs through the switch.
#pragma once

#include <gtest/gtest.h>

#include <deque>

#include "lib/wire/parse.hpp"
#include "test/sim/node.hpp"
#include "test/sim/switch.hpp"
#include "test/support/loopback.hpp"

namespace rdmadev::sim {

// Keeps a QP's send queue full of WRITEs.
class Flow {
 public:
  static constexpr uint32_t size = 16384;

  Flow(const Node& from, const Node& to, uint8_t traffic_class = 0, uint8_t priority = 0)
      : sender_(from), receiver_(to) {
    fill(sender_.memory, 7);
    const rdmadev_path marks{.traffic_class = traffic_class, .sl = priority};
    sender_.connect(receiver_, to, marks);
    receiver_.connect(sender_, from, marks);
  }

  void step() {
    for (rdmadev_wc done; rdmadev_poll(sender_.cq.get(), &done, 1) == 1; ++completed) {
      refused += done.status == RDMADEV_WC_REM_ACCESS_ERR;
      insist(done.status == RDMADEV_WC_SUCCESS || key_error != 0, "{}", rdmadev_wc_explain(&done));
    }
    const rdmadev_sge sge{sender_.address(), size, rdmadev_mr_lkey(sender_.region.get())};
    const rdmadev_send_wr write{
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = RDMADEV_WR_RDMA_WRITE,
        .send_flags = RDMADEV_SEND_SIGNALED,
        .wr = {.rdma = {receiver_.address(), rdmadev_mr_rkey(receiver_.region.get()) ^ key_error}}};
    while (posted_ < goal && posted_ - completed < depth) {
      posted_ += rdmadev_post_send(sender_.qp.get(), &write, 1);
    }
  }

  bool is_intact() const { return holds(receiver_.memory, 7); }

  uint64_t goal = UINT64_MAX;
  uint32_t key_error = 0;
  uint64_t completed = 0;
  uint64_t refused = 0;

 private:
  static constexpr uint32_t depth = 16;

  struct End {
    explicit End(const Node& node)
        : region(reg_mr(node.pd.get(), memory.data(), size,
                        RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE)),
          cq(create_cq(node.device.get(), {.cqe = depth})),
          qp(create_qp(node.pd.get(), {.qp_type = RDMADEV_QPT_RC,
                                       .send_cq = cq.get(),
                                       .recv_cq = cq.get(),
                                       .cap = {depth, 1, 1, 1}})) {}

    uint64_t address() const { return reinterpret_cast<uintptr_t>(memory.data()); }

    void connect(const End& peer, const Node& its_node, const rdmadev_path& marks) const {
      test::connect_to(qp.get(), its_node.device.get(), peer.qp.get(), 4096, marks);
    }

    Bytes memory = Bytes(size);
    v0::Mr region;
    v0::Cq cq;
    v0::Qp qp;
  };

  End sender_;
  End receiver_;
  uint64_t posted_ = 0;
};

class Network : public testing::TestWithParam<std::string> {
 protected:
  void add_nodes(unsigned count, const std::string& emulator, bool ipv6 = false) {
    while (count-- != 0) {
      nodes
          .emplace_back(nodes.size(), fmt::format("{},{}", emulator, Switch::keys(nodes.size())),
                        ipv6)
          .start();
    }
  }

  void run_for(Duration time) {
    for (const Time end = Clock::now() + time; Clock::now() < end; pass_time(10us)) {
      for (Flow& flow : flows) {
        flow.step();
      }
      for (const Node& node : nodes) {
        rdmadev_progress(node.device.get());
      }
      network.step();
    }
  }

  std::vector<uint64_t> completions_in(Duration time) {
    std::vector<uint64_t> counts;
    std::ranges::transform(flows, std::back_inserter(counts), &Flow::completed);
    run_for(time);
    std::ranges::transform(flows, counts, counts.begin(),
                           [](const Flow& flow, uint64_t old) { return flow.completed - old; });
    return counts;
  }

  static wire::Packet parsed(const Bytes& frame) {
    wire::Packet packet;
    EXPECT_EQ(wire::parse_ethernet(frame, packet), wire::Parsed::packet);
    return packet;
  }

  Switch network{(begin_world(1), 5U)};
  std::deque<Node> nodes;
  std::deque<Flow> flows;
};

}  // namespace rdmadev::sim
