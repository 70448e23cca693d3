// The keys for a lossless fabric on each model of card, through the public interface.
// test/compare/test_port_settings.py holds their register writes against Linux's.
#include <rdmadev_ethernet.h>
#include <rdmadev_net.h>
#include <sys/socket.h>

#include <fstream>
#include <sstream>

#include "test/cm/host.hpp"
#include "test/mlx5/models/model_file.hpp"

namespace rdmadev::test {
namespace {

rdmadev_ethernet_info ethernet_of(const Station& station) {
  rdmadev_ethernet_info info{.size = sizeof info};
  ok(rdmadev_query_ethernet(station.device, &info));
  return info;
}

std::vector<uint32_t> allowed_speeds(const Station& station) {
  const rdmadev_ethernet_info info = ethernet_of(station);
  return {info.speeds_mbps, std::ranges::find(info.speeds_mbps, 0U)};
}

testing::AssertionResult opening_fails(const std::string& spec, int code, std::string_view text) {
  rdmadev_device* device = nullptr;
  const int result = rdmadev_open(spec.c_str(), &device);
  if (result == 0) {
    rdmadev_close(device);
  }
  return refused(result, code, text) << " for " << spec;
}

// The emulator's log of a card that is opened, used and closed.
std::string log_of(const std::string& keys, int (*use)(rdmadev_device*) = nullptr) {
  const FileDescriptor log{memfd_create("log", MFD_CLOEXEC)};
  const std::string path = fmt::format("/proc/self/fd/{}", log.get());
  rdmadev_device* device = nullptr;
  if (rdmadev_open(fmt::format("emu_mlx5,log={},{}", path, keys).c_str(), &device) == 0) {
    ok(use != nullptr ? use(device) : 0);
    ok(rdmadev_close(device));
  }
  return (std::ostringstream{} << std::ifstream{path}.rdbuf()).str();
}

// The registers that opening a card writes, by number, as "5003 5006".
std::string registers_written(const std::string& keys) {
  constexpr std::string_view write = "access_reg register_id=0x";
  std::vector<std::string> numbers;
  std::istringstream lines{log_of(keys)};
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(write)) {
      numbers.push_back(line.substr(write.size(), 4));
    }
  }
  return fmt::format("{}", fmt::join(numbers, " "));
}

class EachPhysicalFunction : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, EachPhysicalFunction, testing::Values("cx4lx", "cx5", "cx6dx", "cx7"),
                         family_name);

TEST_P(EachPhysicalFunction, TakesEveryKey) {
  const Station station{fmt::format(
      "emu_mlx5,model={},pfc=[3, 7],trust=dscp,dscp_map=[0:1,26:4,63:0],speed=25000,autoneg=off,"
      "fec=baser",
      GetParam())};
  const rdmadev_ethernet_info info = ethernet_of(station);
  EXPECT_EQ(std::tuple(info.pfc_rx, info.pfc_tx, info.pause_rx, info.pause_tx),
            std::tuple(0x88, 0x88, 0, 0));
  EXPECT_EQ(info.trust, RDMADEV_TRUST_DSCP);
  for (unsigned dscp = 0; dscp < 64; ++dscp) {
    EXPECT_EQ(info.dscp_priority[dscp], dscp == 0 ? 1 : dscp == 26 ? 4 : dscp == 63 ? 0 : dscp / 8);
  }
  EXPECT_EQ(std::tuple(info.autoneg, info.fec, info.active_fec),
            std::tuple(0, RDMADEV_FEC_BASER, RDMADEV_FEC_BASER));
  EXPECT_EQ(allowed_speeds(station), std::vector{25'000U});
  EXPECT_EQ(station.port().speed_mbps, 25'000U);
}

TEST(LosslessKeys, WithoutThemThePortStaysAsItIs) {
  const Station station{"emu_mlx5"};
  const rdmadev_ethernet_info info = ethernet_of(station);
  EXPECT_EQ(std::tuple(info.pfc_rx, info.pause_rx, info.trust, info.autoneg, info.fec),
            std::tuple(0, 1, RDMADEV_TRUST_PCP, 1, RDMADEV_FEC_AUTO));
  EXPECT_EQ(allowed_speeds(station), (std::vector{10'000U, 25'000U, 40'000U, 50'000U, 100'000U}));
}

// 7004 is the host's byte order, 5003 the MTU and 5006 the link's state.
TEST(LosslessKeys, OnlyWhatDiffersIsWrittenAndTheLinkRestartsOnce) {
  EXPECT_EQ(registers_written("pfc=off,trust=pcp,dscp_map=26:3,speed=auto,fec=auto"),
            "7004 5003 5006");
  EXPECT_EQ(registers_written("trust=dscp,dscp_map=26:2"), "7004 4002 4013 5003 5006");
  EXPECT_EQ(registers_written("pfc=3,speed=25000,fec=rs"), "7004 5007 5004 5023 5006 5003 5006");
}

TEST(LosslessKeys, OneThatIsRefusedLeavesThePortAlone) {
  EXPECT_EQ(registers_written("pfc=3,trust=dscp,speed=25000,fec=llrs"), "7004");
}

// A ConnectX-4 leaves it to the vport how much of a frame's head must be in the WQE.
TEST(LosslessKeys, APortThatTrustsDscpIsGivenTheIpHeaderInline) {
  const ModelFile card{"ethernet.wqe_inline_mode=1"};
  for (const auto& [trust, mode] : {std::pair{"pcp", 1}, {"dscp", 2}}) {
    const std::string log =
        log_of(fmt::format("{},trust={}", card.key(), trust), rdmadev_net_start);
    const size_t creation = log.find("\ncreate_sq");
    EXPECT_NE(log.find(fmt::format("min_wqe_inline_mode={:#x}", mode), creation),
              std::string::npos);
  }
}

TEST(LosslessKeys, ACodeAppliesToTheModesThatOfferIt) {
  const auto active = [](const std::string& keys) {
    return ethernet_of(Station{"emu_mlx5," + keys}).active_fec;
  };
  EXPECT_EQ(active("fec=off"), RDMADEV_FEC_OFF);
  EXPECT_EQ(active("fec=baser"), RDMADEV_FEC_RS);
  EXPECT_EQ(active("model=cx6dx,fec=llrs"), RDMADEV_FEC_LLRS);
  EXPECT_EQ(active("model=cx6dx,fec=rs"), RDMADEV_FEC_RS);
}

TEST(LosslessKeys, ABadValueIsNamed) {
  const std::pair<const char*, const char*> mistakes[] = {
      {"pfc=8", "from 0 to 7"},
      {"pfc=[3,]", "from 0 to 7"},
      {"pfc=on", "neither off nor"},
      {"trust=l3", "pcp, dscp"},
      {"dscp_map=64:1", "'64:1'"},
      {"dscp_map=[26:3,1:8]", "'1:8'"},
      {"dscp_map=3", "'3'"},
      {"dscp_map=1:2:3", "'1:2:3'"},
      {"dscp_map=[26:3,26:4]", "DSCP 26 twice"},
      {"speed=100G", "in Mb/s"},
      {"speed=0", "in Mb/s"},
      {"speed=12345", "10000, 25000, 40000, 50000, 100000"},
      {"speed=200000", "10000, 25000, 40000, 50000, 100000"},
      {"autoneg=off", "needs the speed"},
      {"autoneg=0", "on, off"},
      {"fec=RS", "auto, off, baser, rs, llrs"},
      {"link=ib,fec=rs", "InfiniBand, which takes no fec="}};
  for (const auto& [keys, text] : mistakes) {
    EXPECT_TRUE(opening_fails(std::string{"emu_mlx5,"} + keys, EINVAL, text));
  }
}

TEST(LosslessKeys, AVirtualFunctionAndTheOtherFamiliesRefuseEach) {
  for (const std::string key :
       {"pfc=3", "trust=pcp", "dscp_map=26:3", "speed=auto", "autoneg=on", "fec=auto"}) {
    const std::string refusal = "cannot set " + key.substr(0, key.find('=') + 1);
    EXPECT_TRUE(opening_fails("emu_mlx5,model=vf," + key, EPERM, "virtual function " + refusal));
    EXPECT_TRUE(opening_fails("emu_mlx4," + key, EOPNOTSUPP, "mlx4 driver " + refusal));
    EXPECT_TRUE(opening_fails("emu_qedr," + key, EOPNOTSUPP, "qedr driver " + refusal));
  }
}

TEST(LosslessKeys, OlderFirmwareRefusesWhatItLacksAndShowsTheRest) {
  const ModelFile card{"general.qcam_reg=0\npcam.pplm=0\nptys.an_disable_cap=0"};
  const std::string spec = "emu_mlx5," + card.key();
  EXPECT_TRUE(opening_fails(spec + ",trust=dscp", EOPNOTSUPP, "trust=dscp needs the registers"));
  EXPECT_TRUE(opening_fails(spec + ",dscp_map=1:1", EOPNOTSUPP, "dscp_map= needs the registers"));
  EXPECT_TRUE(opening_fails(spec + ",fec=rs", EOPNOTSUPP, "PPLM"));
  EXPECT_TRUE(opening_fails(spec + ",speed=25000,autoneg=off", EOPNOTSUPP, "always negotiates"));
  EXPECT_TRUE(opening_fails("emu_mlx5,fec=llrs", EOPNOTSUPP, "at none of its speeds"));
  const rdmadev_ethernet_info info = ethernet_of(Station{spec + ",pfc=3,trust=pcp"});
  EXPECT_EQ(info.known, RDMADEV_ETHERNET_FLOW_CONTROL | RDMADEV_ETHERNET_LINK_MODES |
                            RDMADEV_ETHERNET_PAUSE_COUNTS);
  EXPECT_EQ(std::tuple(info.pfc_tx, info.dscp_priority[26]), std::tuple(1 << 3, 3));
}

TEST(LosslessKeys, EachKindOfPortShowsWhatItCanRead) {
  EXPECT_EQ(ethernet_of(Station{"emu_mlx5,model=vf"}).known,
            RDMADEV_ETHERNET_FLOW_CONTROL | RDMADEV_ETHERNET_TRUST | RDMADEV_ETHERNET_LINK_MODES);
  const rdmadev_ethernet_info other = ethernet_of(Station{"emu_mlx4"});
  EXPECT_EQ(std::tuple(other.known, other.dscp_priority[26]), std::tuple(0, 3));
  rdmadev_ethernet_info info{.size = sizeof info};
  EXPECT_TRUE(refused(rdmadev_query_ethernet(Station{"emu_mlx5,link=ib"}.device, &info), EOPNOTSUPP,
                      "InfiniBand"));
}

TEST(PauseFrames, AreCountedForEachPriority) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), 0);
  const FileDescriptor own{ends[0]};
  const FileDescriptor far{ends[1]};
  const Station station{fmt::format("emu_mlx5,pfc=3,fd={}", own.get())};
  for (const uint8_t priorities : {0x08, 0x28}) {
    std::array<uint8_t, 60> frame{1, 0x80, 0xc2, 0, 0, 1, 2, 0, 0, 0, 0, 9, 0x88, 8, 1, 1, 0};
    frame[17] = priorities;
    ASSERT_EQ(write(far.get(), frame.data(), frame.size()), std::ssize(frame));
  }
  await("both frames", [&] {
    rdmadev_progress(station.device);
    return station.counter("rx_pause_ctrl_phy") == 2;
  });
  EXPECT_EQ(station.counter("rx_prio3_pause"), 2U);
  EXPECT_EQ(station.counter("tx_prio3_pause"), 0U);
  EXPECT_EQ(std::to_array(ethernet_of(station).rx_prio_pause),
            (std::array<uint64_t, 8>{0, 0, 0, 2, 0, 1, 0, 0}));
}

TEST(TypeOfService, GoesThroughEachPortsOwnMapUnlessTheServerFollowsItsClient) {
  const Station near_station{"emu_mlx5", "ip=192.0.2.1/24,dscp_map=[0:2,26:5]"};
  const Station far_station{"emu_mlx5", "ip=192.0.2.2/24,dscp_map=10:6"};
  await_link(near_station, far_station);
  Host near{near_station.device};
  Host far{far_station.device};
  near.meanwhile = [&] { rdmadev_progress(far.device); };
  far.meanwhile = [&] { rdmadev_progress(near.device); };
  far.listen({"192.0.2.2", 7471});
  const auto priorities = [&](std::optional<uint8_t> clients, std::optional<uint8_t> servers) {
    const auto prepare = [](End& end, std::optional<uint8_t> type_of_service) {
      if (type_of_service) {
        ok(rdmadev_cm_set_option(end.id, RDMADEV_CM_OPT_TOS, *type_of_service));
      }
      end.attach();
    };
    End client{near, near.resolve({"192.0.2.2", 7471})};
    prepare(client, clients);
    ok(rdmadev_cm_connect(client.id, nullptr));
    End server{far, far.expect(RDMADEV_CM_EVENT_CONNECT_REQUEST).id};
    prepare(server, servers);
    ok(rdmadev_cm_accept(server.id, nullptr));
    near.expect(RDMADEV_CM_EVENT_ESTABLISHED);
    far.expect(RDMADEV_CM_EVENT_ESTABLISHED);
    return std::pair<int, int>{client.qp_attr().path.sl, server.qp_attr().path.sl};
  };
  EXPECT_EQ(priorities(106, {}), std::pair(5, 5));
  EXPECT_EQ(priorities(106, 40), std::pair(5, 6));
  EXPECT_EQ(priorities({}, {}), std::pair(2, 2));
}

}  // namespace
}  // namespace rdmadev::test
