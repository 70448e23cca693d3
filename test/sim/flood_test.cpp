// Node 2 floods node 0, which must stay within its memory and go on serving node 1.
#include "lib/cm/messages.hpp"
#include "test/mad/messages.hpp"
#include "test/sim/network.hpp"
#include "test/support/memory_use.hpp"
#include "test/support/reseal.hpp"

namespace rdmadev::sim {
namespace {

class Floods : public Network {
 protected:
  Floods() {
    add_nodes(3, GetParam());
    network.settings.bytes_per_second = 200e6;
    flows.emplace_back(nodes[1], nodes[0]);
    for (const Node& node : nodes) {
      check(rdmadev_mad_start(node.device.get()));
    }
    usual_ = completions_in(10ms)[0];
  }

  // Gives how much the heap has grown.
  size_t flood(unsigned rounds, const std::function<void()>& attack) {
    const size_t heap = test::heap_bytes_in_use();
    const uint64_t completed = flows[0].completed;
    for (unsigned round = 0; round < rounds; ++round) {
      attack();
      run_for(10us);
    }
    EXPECT_GT(flows[0].completed - completed, usual_ * rounds / 1000 / 2);
    EXPECT_TRUE(flows[0].is_intact());
    return std::max(test::heap_bytes_in_use(), heap) - heap;
  }

  // This agent does no RMPP of its own, so it sends just what it is given.
  std::function<void(std::span<const std::byte>)> raw_sender(uint8_t mgmt_class, uint8_t version) {
    agent_ =
        mad_register(nodes[2].device.get(),
                     {.oui = test::test_oui, .mgmt_class = mgmt_class, .class_version = version});
    return [this](std::span<const std::byte> mad) {
      const iovec piece{const_cast<std::byte*>(mad.data()), mad.size()};
      rdmadev_mad_send_attr attr{.size = sizeof attr, .iov = &piece, .iov_count = 1};
      check(rdmadev_query_gid(nodes[0].device.get(), 0, &attr.to.path.dgid));
      check(rdmadev_mad_send(agent_.get(), &attr));
      for (rdmadev_mad_event event; rdmadev_mad_poll(agent_.get(), &event, 1) == 1;) {
        rdmadev_mad_free(event.message);
      }
    };
  }

 private:
  uint64_t usual_;  // in 10 ms
  v0::MadAgent agent_;
};

TEST_P(Floods, OfConnectionRequests) {
  const v0::CmChannel channel = cm_create_channel(nodes[0].device.get());
  const v0::CmId listener = cm_create_id(channel.get());
  const sockaddr_storage address = nodes[0].address(7000);
  check(rdmadev_cm_bind(listener.get(), reinterpret_cast<const sockaddr*>(&address)));
  check(rdmadev_cm_listen(listener.get(), 100));

  cm::Connection connection{{.service_id = RDMADEV_CM_PS_TCP << 16 | 7000,
                             .route = {.local_gid = wire::gid_of({192, 0, 2, 3}),
                                       .remote_gid = wire::gid_of({192, 0, 2, 1}),
                                       .mtu = 1024}}};
  std::array<uint8_t, 36> ip_header{0, 0x40};
  std::ranges::copy(std::array{192, 0, 2, 3}, &ip_header[16]);
  std::ranges::copy(std::array{192, 0, 2, 1}, &ip_header[32]);
  const auto send = raw_sender(7, 2);
  const size_t growth = flood(5000, [&] {
    connection.transaction = connection.local.qpn = ++connection.local.comm_id;
    send(cm::make_request(connection, std::as_bytes(std::span{ip_header})));
  });
  EXPECT_GT(nodes[0].counter("cm_requests_dropped"), 4500);
  EXPECT_LT(growth, 1 << 20);
  unsigned waiting = 0;
  for (rdmadev_cm_event event; rdmadev_cm_get_event(channel.get(), &event) == 0; ++waiting) {
    check(rdmadev_cm_destroy_id(event.id));
  }
  EXPECT_EQ(waiting, 100);
}

TEST_P(Floods, OfHalfFinishedTransfers) {
  using namespace test;
  const v0::MadAgent server = mad_register(nodes[0].device.get(), {.flags = RDMADEV_MAD_AGENT_RMPP,
                                                                   .method_mask = {1 << send_only},
                                                                   .oui = test_oui,
                                                                   .mgmt_class = vendor_class,
                                                                   .class_version = 1});
  rdmadev_mad_limits limits{.size = sizeof limits, .max_reassembly = 512 << 10};
  v0::check(rdmadev_mad_set_limits(nodes[0].device.get(), &limits));
  test::Bytes first = message(vendor_class, send_only, 0, 216);
  for (const auto& [place, value] : {std::pair{at::rmpp_version, 1},
                                     {at::rmpp_type, rmpp_data},
                                     {at::rmpp_flags, 3},
                                     {at::segment, 1},
                                     {at::length, 2000}}) {
    put(first, place, value);
  }
  const auto send = raw_sender(vendor_class, 1);
  uint32_t transaction = 0;
  const size_t growth = flood(5000, [&] {
    put(first, at::low_transaction, ++transaction);
    send(std::as_bytes(std::span{first}));
  });
  EXPECT_GT(nodes[0].counter("rmpp_stops"), 4000);
  EXPECT_LT(growth, 2 * limits.max_reassembly);
}

// The stranger copies the peer's packets, so its QP number and PSN are right.
TEST_P(Floods, OfGuessedKeysFromAnotherAddress) {
  Bytes copied;
  network.tap = [&](unsigned port, const Bytes& frame) {
    wire::Packet packet;
    if (port == 1 && wire::parse_ethernet(frame, packet) == wire::Parsed::packet &&
        packet.traits.first) {
      copied = frame;
    }
  };
  run_for(1ms);
  constexpr unsigned rounds = 1000;
  network.settings.bytes_per_second *= 3;
  const size_t growth = flood(rounds, [&] {
    Bytes frame = copied;
    const wire::Packet packet = parsed(frame);
    const auto at = [&](const std::byte* place) { return &frame[place - frame.data()]; };
    store(at(packet.network_header) + offsetof(wire::Ipv4Header, source),
          std::array<uint8_t, 4>{192, 0, 2, 3});
    test::reseal_ipv4(at(packet.network_header));
    store(at(packet.transport) + sizeof(wire::Bth) + 8, static_cast<uint32_t>(below(UINT32_MAX)));
    wire::reseal_icrc(frame, packet);
    network.inject(std::move(frame));
  });
  run_for(20ms);
  // A FastLinQ has no table of addresses, so what fits no QP is not for the port.
  EXPECT_EQ(nodes[0].counter(GetParam() == "emu_qedr" ? "emu_not_for_port" : "emu_not_from_peer"),
            rounds);
  EXPECT_LT(growth, 8 << 20) << "most of it is the switch's queue";
}

// Each costs its sender the connection.
TEST_P(Floods, OfBadKeysOnTheAttackersOwnConnections) {
  const auto attack = [&] {
    Flow own{nodes[2], nodes[0]};
    own.goal = 1;
    own.key_error = 1 + below(UINT8_MAX);
    for (int turn = 0; turn < 100 && own.refused == 0; ++turn, run_for(50us)) {
      own.step();
    }
    EXPECT_EQ(own.refused, 1);
    EXPECT_FALSE(own.is_intact());
  };
  flood(20, attack);
  EXPECT_LT(flood(100, attack), 1 << 20);
}

INSTANTIATE_TEST_SUITE_P(, Floods, testing::Values("emu_mlx5", "emu_mlx4", "emu_qedr"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace rdmadev::sim
