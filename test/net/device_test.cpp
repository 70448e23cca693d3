// The IP host on a driver's raw Ethernet queues.
#include <rdmadev_net.h>

#include <algorithm>
#include <optional>

#include "test/net/station.hpp"

namespace rdmadev::test {
namespace {

class NetOnDevice : public testing::TestWithParam<const char*> {
 protected:
  void plug(const std::string& near_keys, const std::string& far_keys) {
    near.emplace(GetParam(), near_keys);
    far.emplace(GetParam(), far_keys);
    await_link(*near, *far);
    ok(rdmadev_net_start(far->device));
  }

  int resolve(const std::string& peer) {
    path = {.dgid = gid(peer), .sgid_index = RDMADEV_NET_ANY_GID};
    int result = 0;
    await("a resolution", [&] {
      rdmadev_progress(far->device);
      return (result = rdmadev_net_resolve(near->device, &path)) != -EINPROGRESS;
    });
    return result;
  }

  bool leads_to(const Station& station) const {
    return std::ranges::equal(path.dmac, station.port().mac);
  }

  std::optional<Station> near;
  std::optional<Station> far;
  rdmadev_path path{};
};

TEST_P(NetOnDevice, FindsNeighboursAndGatewaysOfBothFamilies) {
  plug("ip=2001:db8::1/64,ip=192.0.2.1/24,gateway=192.0.2.3,gateway=fe80::2",
       "ip=192.0.2.2/24,ip=192.0.2.3/24,ip=2001:db8::2/64,ip=fe80::2/64");
  for (const auto& [peer, source] :
       {std::pair{"192.0.2.2", 1}, {"2001:db8::2", 0}, {"198.51.100.7", 1}, {"2001:db8:1::7", 0}}) {
    ok(resolve(peer));
    EXPECT_TRUE(leads_to(*far)) << peer;
    EXPECT_EQ(path.sgid_index, source) << peer;
  }
  ok(resolve("192.0.2.1"));
  EXPECT_TRUE(leads_to(*near));
  EXPECT_GE(far->counter("net_neighbour_replies"), 4U);
  EXPECT_EQ(far->counter("net_rx_malformed"), 0U);
}

TEST_P(NetOnDevice, ItsQueuesGoRoundManyTimes) {
  std::string addresses = "ip=10.0.1.0/8";
  for (int host = 1; host < 8; ++host) {
    addresses += ",ip=10.0.1." + std::to_string(host) + "/8";
  }
  plug("ip=10.0.0.1/8", addresses);
  // Each is one frame, which the far end ignores.
  for (int host = 0; host < 250; ++host) {
    path = {.dgid = gid("10.0.2." + std::to_string(host))};
    ASSERT_EQ(rdmadev_net_resolve(near->device, &path), -EINPROGRESS);
    rdmadev_progress(far->device);
  }
  ok(resolve("10.0.1.7"));
  EXPECT_TRUE(leads_to(*far));
  EXPECT_GT(far->counter("net_rx_ignored"), 200U);
}

TEST_P(NetOnDevice, FindsANeighbourOnItsVlan) {
  plug("ip=192.0.2.1/24,vlan=5", "ip=192.0.2.2/24,vlan=5");
  ok(resolve("192.0.2.2"));
  EXPECT_TRUE(leads_to(*far));
}

TEST_P(NetOnDevice, GivesUpOnANeighbourOfAnotherVlan) {
  plug("ip=192.0.2.1/24,vlan=5", "ip=192.0.2.2/24,vlan=6");
  EXPECT_TRUE(refused(resolve("192.0.2.2"), EHOSTUNREACH, "192.0.2.2 does not answer"));
}

TEST_P(NetOnDevice, NamesAPeerWithNoRoute) {
  plug("ip=192.0.2.1/24", "ip=192.0.2.2/24");
  for (const char* peer : {"198.51.100.7", "2001:db8::2", "224.0.0.1", "0.0.0.0"}) {
    EXPECT_TRUE(refused(resolve(peer), ENETUNREACH, peer));
  }
  path = {.dgid = gid("192.0.2.2"), .sgid_index = 1};
  EXPECT_TRUE(refused(rdmadev_net_resolve(near->device, &path), EINVAL, "sgid_index"));
}

TEST_P(NetOnDevice, TakesAddressesThatOnlyLookLikeBroadcasts) {
  plug("ip=192.0.2.254/31,ip=198.51.100.255/23,gateway=192.0.2.255",
       "ip=192.0.2.255/31,ip=203.0.113.255/32,ip=198.51.101.255,ip=2001:db8::ffff/112");
  ok(resolve("192.0.2.255"));
  EXPECT_TRUE(leads_to(*far));
}

TEST_P(NetOnDevice, RefusesKeysThatCannotWork) {
  for (const auto& [keys, text] : {
           std::pair{"ip=192.0.2.1/24,gateway=198.51.100.1", "none of the device's subnets"},
           {"ip=192.0.2.1,gateway=192.0.2.9", "ip=ADDRESS/LENGTH"},
           {"ip=192.0.2.1/24,gateway=fe80::1", "none of the device's subnets"},
           {"ip=192.0.2.1/24,gateway=192.0.2.8,gateway=192.0.2.9", "the second for IPv4"},
           {"ip=192.0.2.1/24,gateway=router", "gateway=router is not an address"},
           {"ip=192.0.2.1/33", "ip=192.0.2.1/33 is not an address"},
           {"ip=0.0.0.0", "ip=0.0.0.0 is the unspecified address"},
           {"ip=::/64", "unspecified"},
           {"ip=::ffff:0.0.0.0", "unspecified"},
           {"ip=0.1.2.3/8", "reserved"},
           {"ip=::192.0.2.1", "reserved"},
           {"ip=127.0.0.1/8", "loopback"},
           {"ip=::1", "loopback"},
           {"ip=224.0.0.1", "multicast"},
           {"ip=239.255.255.250/24", "multicast"},
           {"ip=ff02::1/64", "multicast"},
           {"ip=255.255.255.255/32", "broadcast"},
           {"ip=192.0.2.255/24", "broadcast"},
           {"ip=192.0.2.3/30", "broadcast"},
           {"ip=192.0.2.1/24,ip=192.0.2.1/25", "twice"},
           {"ip=10.0.0.1/1,gateway=0.0.0.0", "gateway=0.0.0.0 is the unspecified address"},
           {"ip=10.0.0.1/1,gateway=127.0.0.1", "loopback"},
           {"ip=192.0.2.1/1,gateway=224.0.0.2", "multicast"},
           {"ip=fe80::1/4,gateway=ff02::2", "multicast"},
           {"ip=192.0.2.1/24,gateway=192.0.2.255", "broadcast"},
           {"ip=192.0.2.1/24,gateway=192.0.2.1", "the port's own"},
           {"vlan=4095", "from 0 to 4094"},
           {"link=ib,vlan=5",
            std::string_view{GetParam()} == "emu_qedr" ? "only Ethernet" : "InfiniBand"},
       }) {
    rdmadev_device* device = nullptr;
    EXPECT_TRUE(refused(rdmadev_open((std::string{GetParam()} + "," + keys).c_str(), &device),
                        EINVAL, text));
  }
}

INSTANTIATE_TEST_SUITE_P(, NetOnDevice, testing::ValuesIn(families), family_name);
INSTANTIATE_TEST_SUITE_P(SecondPort, NetOnDevice,
                         testing::Values("emu_mlx4,cabled_port=2,phys_port=2"), family_name);

}  // namespace
}  // namespace rdmadev::test
