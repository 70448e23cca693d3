// Addresses that come and go while the device runs.
#include <rdmadev_net.h>

#include "test/api/rig.hpp"

namespace rdmadev::test {
namespace {

using MacBytes = std::array<uint8_t, 6>;

std::array<uint8_t, 16> gid_at(rdmadev_device* device, uint32_t index) {
  rdmadev_gid found{};
  ok(rdmadev_query_gid(device, index, &found));
  return std::to_array(found.raw);
}

uint32_t add_address(rdmadev_device* device, const std::string& address) {
  uint32_t index = 0;
  ok(rdmadev_net_add_address(device, address.c_str(), &index));
  return index;
}

class Addresses : public testing::TestWithParam<const char*> {
 protected:
  MacBytes mac_for(const std::string& ip) {
    rdmadev_path path{.dgid = gid(ip), .sgid_index = RDMADEV_NET_ANY_GID};
    await("a MAC", [&] {
      rdmadev_progress(far.device);
      return rdmadev_net_resolve(near.device, &path) == 0;
    });
    return std::to_array(path.dmac);
  }

  TwoHosts hosts{GetParam(), "", ""};
  Host& near = hosts.near;
  Host& far = hosts.far;
};

INSTANTIATE_TEST_SUITE_P(Families, Addresses, testing::ValuesIn(families), family_name);

TEST_P(Addresses, AnAddedOneTakesConnectionsAndDisturbsNoOther) {
  far.listen({"::", service_port});
  Link older{near, far, "192.0.2.2"};
  older.await_established();
  rdmadev_event_channel* const channel = create_channel(far.device);
  uint32_t expected_index = 2;
  for (const auto& [ip, length] : {std::pair{"192.0.2.9", "/24"}, {"2001:db8::9:9", "/64"}}) {
    EXPECT_EQ(add_address(far.device, std::string{ip} + length), expected_index);
    EXPECT_EQ(gid_at(far.device, expected_index), std::to_array(gid(ip).raw));
    EXPECT_EQ(next_event(channel).type, RDMADEV_EVENT_GID_CHANGE);
    {
      Link link{near, far, ip};
      link.await_established();
      EXPECT_EQ(Address{info_of(link.server.id).local}.ip(), ip);
      carry_data(link.client, link.server);
    }
    // The disconnects of that connection are still on their way.
    ok(rdmadev_net_remove_address(far.device, ip));
    EXPECT_EQ(gid_at(far.device, expected_index), (std::array<uint8_t, 16>{}));
    EXPECT_EQ(next_event(channel).type, RDMADEV_EVENT_GID_CHANGE);
    EXPECT_EQ(hosts.far_station.port().gid_count, ++expected_index);
    carry_data(older.client, older.server);
  }
  Link newer{near, far, "2001:db8::2"};
  newer.await_established();
  carry_data(newer.client, newer.server);
}

// The peer knows the address at a port that has gone, and would not ask again for 30 s.
TEST_P(Addresses, AnAnnouncementTurnsAPeerToTheNewPort) {
  const Station peer{GetParam() + std::string{",cable=floating,ip=192.0.2.1/24,ip=2001:db8::1/64"}};
  for (const char* mac : {"02:00:00:00:00:0a", "02:00:00:00:00:0b"}) {
    const Station owner{GetParam() + (",cable=floating,ip=192.0.2.2/24,mac=" + std::string{mac})};
    await_link(peer, owner);
    for (const char* ip : {"192.0.2.9", "2001:db8::9"}) {
      add_address(owner.device, ip);
      await("the new MAC", [&] {
        rdmadev_progress(owner.device);
        rdmadev_path path{.dgid = gid(ip), .sgid_index = RDMADEV_NET_ANY_GID};
        return rdmadev_net_resolve(peer.device, &path) == 0 &&
               std::ranges::equal(path.dmac, owner.port().mac);
      });
    }
    if (std::string_view{mac}.ends_with("b")) {
      EXPECT_EQ(owner.counter("net_neighbour_replies"), 0U);
    }
  }
}

TEST_P(Addresses, ARemovedOneIsNeitherAnsweredForNorUsed) {
  const uint32_t index = add_address(far.device, "192.0.2.9/24");
  ok(rdmadev_net_remove_address(far.device, "192.0.2.9/24"));
  rdmadev_cm_id* const id = near.create_id();
  ok(rdmadev_cm_resolve(id, Address{"192.0.2.9", service_port}.get(), 50));
  near.expect(RDMADEV_CM_EVENT_ADDR_ERROR);

  EXPECT_EQ(rdmadev_cm_bind(far.create_id(), Address{"192.0.2.9", 0}.get()), -EADDRNOTAVAIL);
  rdmadev_path path{.dgid = gid("192.0.2.1"), .sgid_index = static_cast<uint8_t>(index)};
  EXPECT_TRUE(refused(rdmadev_net_resolve(far.device, &path), EADDRNOTAVAIL, "removed"));
  const Loopback loopback{far.device};
  rdmadev_qp* qp = nullptr;
  ok(rdmadev_create_qp(loopback.pd, &loopback.init, &qp));
  EXPECT_THROW(connect_to(qp, far.device, qp, 1024, path), CallFailed);
  EXPECT_EQ(rdmadev_errno(), -EADDRNOTAVAIL);

  EXPECT_EQ(add_address(far.device, "192.0.2.9/24"), index);
  EXPECT_EQ(mac_for("192.0.2.9"), std::to_array(hosts.far_station.port().mac));
}

TEST_P(Addresses, AFullTableGivesOutOnlyAnIndexThatNoQpNames) {
  const uint32_t room = info_of(far.device).max_gids;
  for (uint32_t index = 2; index < room; ++index) {
    ASSERT_EQ(add_address(far.device, "10.0.0." + std::to_string(index) + "/8"), index);
  }
  EXPECT_TRUE(refused(rdmadev_net_add_address(far.device, "10.0.1.1/8", nullptr), ENOSPC, "room"));
  const Loopback loopback{far.device};
  rdmadev_qp* qp = nullptr;
  ok(rdmadev_create_qp(loopback.pd, &loopback.init, &qp));
  connect_to(qp, far.device, qp, 1024, {.sgid_index = 5});
  ok(rdmadev_net_remove_address(far.device, "10.0.0.5"));
  EXPECT_EQ(rdmadev_net_add_address(far.device, "10.0.1.1/8", nullptr), -ENOSPC);
  ok(rdmadev_destroy_qp(qp));
  EXPECT_EQ(add_address(far.device, "10.0.1.1/8"), 5U);
}

TEST_P(Addresses, WrongOnesAreRefusedWithTheCause) {
  const auto add = [&](const char* text) {
    return rdmadev_net_add_address(far.device, text, nullptr);
  };
  EXPECT_TRUE(refused(add("192.0.2.2/24"), EEXIST, "already"));
  EXPECT_TRUE(refused(add("192.0.2.255/24"), EINVAL, "broadcast"));
  EXPECT_TRUE(refused(add("server"), EINVAL, "not an address"));
  EXPECT_TRUE(refused(add(nullptr), EINVAL, "NULL"));
  EXPECT_TRUE(refused(rdmadev_net_remove_address(far.device, "192.0.2.2"), EPERM, "GID 0"));
  EXPECT_EQ(rdmadev_net_remove_address(far.device, "192.0.2.7"), -EADDRNOTAVAIL);
  EXPECT_EQ(hosts.far_station.port().gid_count, 2U);
}

TEST(AddressesOnInfiniBand, AreRefused) {
  const Station station{"emu_mlx5,link=ib"};
  EXPECT_EQ(rdmadev_net_add_address(station.device, "192.0.2.9/24", nullptr), -EOPNOTSUPP);
}

}  // namespace
}  // namespace rdmadev::test
