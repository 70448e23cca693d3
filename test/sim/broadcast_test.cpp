// A FastLinQ hears broadcasts on its Ethernet queue, and never on the ring of QP1.
#include "test/mad/messages.hpp"
#include "test/sim/network.hpp"

namespace rdmadev::sim {
namespace {

constexpr wire::Mac everyone{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

class Broadcasts : public Network {
 protected:
  Broadcasts() {
    add_nodes(2, GetParam());
    for (const Node& node : nodes) {
      check(rdmadev_mad_start(node.device.get()));
      agents_.push_back(mad_register(node.device.get(), {.method_mask = {1 << test::send_only},
                                                         .oui = test::test_oui,
                                                         .mgmt_class = test::vendor_class,
                                                         .class_version = 1}));
    }
  }

  // From node 1 to node 0.
  bool a_mad_arrives() {
    test::Bytes mad = test::message(test::vendor_class, test::send_only, 0, 216);
    const iovec piece{mad.data(), mad.size()};
    rdmadev_mad_send_attr attr{.size = sizeof attr, .iov = &piece, .iov_count = 1};
    check(rdmadev_query_gid(nodes[0].device.get(), 0, &attr.to.path.dgid));
    check(rdmadev_mad_send(agents_[1].get(), &attr));
    run_for(10ms);
    rdmadev_mad_event event{};
    const bool arrived = rdmadev_mad_poll(agents_[0].get(), &event, 1) == 1;
    rdmadev_mad_free(event.message);
    return arrived;
  }

 private:
  std::vector<v0::MadAgent> agents_;
};

TEST_P(Broadcasts, ReachArpAndNotQp1) {
  unsigned arp_broadcasts = 0;
  unsigned roce_broadcasts = 0;
  bool readdress = false;
  network.tap = [&](unsigned port, Bytes& frame) {
    wire::Packet packet;
    if (wire::parse_ethernet(frame, packet) != wire::Parsed::packet) {
      arp_broadcasts += port == 1 && load<wire::Mac>(frame.data()) == everyone;
    } else if (readdress) {
      store(frame.data(), everyone);  // the ICRC does not cover it
      ++roce_broadcasts;
    }
  };
  EXPECT_TRUE(a_mad_arrives());
  EXPECT_GT(arp_broadcasts, 0);

  readdress = true;
  EXPECT_FALSE(a_mad_arrives());
  EXPECT_EQ(roce_broadcasts, 1);

  readdress = false;
  EXPECT_TRUE(a_mad_arrives());
}

INSTANTIATE_TEST_SUITE_P(, Broadcasts, testing::Values("emu_qedr"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace rdmadev::sim
