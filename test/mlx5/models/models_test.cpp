// The driver on each model of card, through the public interface.
#include <rdmadev_mad.h>

#include "lib/wire/mad.hpp"
#include "lib/wire/mad_attributes.hpp"
#include "pmd/mlx5/hw/capabilities.hpp"
#include "test/cm/host.hpp"
#include "test/mlx5/firmware/boot_trace.hpp"
#include "test/mlx5/models/model_file.hpp"

namespace rdmadev::test {
namespace {

rdmadev_info describe_card(const Station& station) {
  rdmadev_info info{.size = sizeof info};
  ok(rdmadev_query(station.device, &info));
  return info;
}

// Two cards on a cable.
struct CabledCards {
  CabledCards(const std::string& near_keys, const std::string& far_keys)
      : near_station("emu_mlx5", near_keys), far_station("emu_mlx5", far_keys) {
    await_link(near_station, far_station);
    near.meanwhile = [this] { rdmadev_progress(far.device); };
    far.meanwhile = [this] { rdmadev_progress(near.device); };
  }

  // Connects from one to the other through the connection manager, and checks data both ways.
  static void connect(Host& from, Host& to, const std::string& address) {
    constexpr uint16_t service = 7471;
    rdmadev_cm_id* const listener = to.listen({address, service});
    End client{from, from.resolve({address, service})};
    client.attach();
    ok(rdmadev_cm_connect(client.id, nullptr));
    End server{to, to.expect(RDMADEV_CM_EVENT_CONNECT_REQUEST).id};
    server.attach();
    ok(rdmadev_cm_accept(server.id, nullptr));
    from.expect(RDMADEV_CM_EVENT_ESTABLISHED);
    to.expect(RDMADEV_CM_EVENT_ESTABLISHED);
    carry_data(client, server);
    ok(rdmadev_cm_destroy_id(listener));
  }

  Station near_station;
  Station far_station;
  Host near{near_station.device};
  Host far{far_station.device};
};

void expect_connection(const std::string& keys) {
  CabledCards cards{"ip=192.0.2.1/24," + keys, "ip=192.0.2.2/24," + keys};
  CabledCards::connect(cards.near, cards.far, "192.0.2.2");
}

struct ExpectedCard {
  const char* model;
  uint16_t device_id;
  const char* firmware;
  uint32_t speed_mbps;
  bool has_tag_matching;
};

void PrintTo(const ExpectedCard& card, std::ostream* stream) { *stream << card.model; }

class EachModel : public testing::TestWithParam<ExpectedCard> {
 protected:
  std::string key = std::string{"model="} + GetParam().model;
};

INSTANTIATE_TEST_SUITE_P(, EachModel,
                         testing::Values(ExpectedCard{"cx4lx", 0x1015, "14.32.1000", 25'000, false},
                                         ExpectedCard{"cx5", 0x1017, "16.35.1000", 100'000, true},
                                         ExpectedCard{"cx6dx", 0x101d, "22.39.1000", 200'000, true},
                                         ExpectedCard{"cx7", 0x1021, "28.39.1000", 400'000, true},
                                         ExpectedCard{"vf", 0x101e, "28.39.1000", 400'000, true}),
                         testing::PrintToStringParamName{});

TEST_P(EachModel, IsDescribedAsItself) {
  const CabledCards cards{key, key};
  const rdmadev_info info = describe_card(cards.near_station);
  EXPECT_EQ(info.device_id, GetParam().device_id);
  EXPECT_STREQ(info.fw_ver, GetParam().firmware);
  EXPECT_EQ((info.capabilities & RDMADEV_CAP_TAG_MATCHING) != 0, GetParam().has_tag_matching);
  EXPECT_EQ(cards.near_station.port().speed_mbps, GetParam().speed_mbps);
  EXPECT_NE(info.node_guid, describe_card(cards.far_station).node_guid);
  EXPECT_EQ(cards.near_station.counter("out_of_buffer"), 0U);
}

TEST_P(EachModel, MakesAConnection) { expect_connection(key); }

TEST(OtherCards, ABlueFieldsArmSideNamesItsOwnFunction) {
  const ModelFile card{"function.device_id=0xa2dc\ninit.embedded_cpu=1"};
  expect_connection("firmware=awkward," + card.key());
}

TEST(OtherCards, OneMayAllowOnlyRelaxedOrdering) {
  const ModelFile card{"general.mkc_order_write_after_write_ro_only=1"};
  expect_connection(card.key());
}

TEST(OtherCards, WithoutRoceAQpTakesTheSendQueuesTimeStamps) {
  const Station station{"emu_mlx5,model=cx6dx,link=ib"};
  EXPECT_EQ(rdmadev_mad_start(station.device), 0) << rdmadev_error();
}

TEST(VirtualFunction, TakesTheGivenMacOrDrawsOne) {
  const Station given{"emu_mlx5,model=vf,mac=02:00:00:00:00:07"};
  EXPECT_EQ(std::to_array(given.port().mac), (std::array<uint8_t, 6>{2, 0, 0, 0, 0, 7}));
  const Station one{"emu_mlx5,model=vf"};
  const Station other{"emu_mlx5,model=vf"};
  EXPECT_NE(std::to_array(one.port().mac), std::to_array(other.port().mac));
  EXPECT_EQ(one.port().mac[0] & 3, 2) << "unicast, and locally administered";
}

TEST(VirtualFunction, MayKnowOfACounterThatItCannotRead) {
  const ModelFile card{"pcam.rx_icrc_encapsulated_counter=1"};
  EXPECT_EQ(Station{"emu_mlx5,model=vf," + card.key()}.counter("port_rcv_packets"), 0U);
}

TEST(VirtualFunction, MakesDoWithThePortsMtu) {
  EXPECT_EQ(Station{"emu_mlx5,model=vf,mtu=9000"}.port().active_mtu, 1024U);
  EXPECT_EQ(Station{"emu_mlx5,model=vf,mtu=700"}.port().active_mtu, 512U);
  EXPECT_EQ(Station{"emu_mlx5,model=cx7,mtu=9000"}.port().active_mtu, 4096U);
}

TEST(VirtualFunction, OnInfiniBandRefusesAPathWithoutAGrh) {
  const Station station{"emu_mlx5,model=vf,link=ib"};
  rdmadev_pd* pd = nullptr;
  ok(rdmadev_alloc_pd(station.device, &pd));
  rdmadev_path path{.dlid = 1};
  rdmadev_ah* handle = nullptr;
  EXPECT_TRUE(refused(rdmadev_create_ah(pd, &path, &handle), EINVAL, "needs a GRH"));
  path.dgid = gid("fe80::1");
  EXPECT_EQ(rdmadev_create_ah(pd, &path, &handle), 0) << rdmadev_error();
}

// Answers a path query with its own port, and with no hop limit, as for two physical functions.
void answer_as_sa(rdmadev_mad_agent* agent, uint16_t lid) {
  using wire::PathRecord;
  rdmadev_mad_event event{};
  if (rdmadev_mad_poll(agent, &event, 1) == 0 || event.message == nullptr) {
    return;
  }
  std::array<std::byte, RDMADEV_MAD_SIZE> mad{};
  rdmadev_mad_read(event.message, 0, mad.data(), mad.size());
  const rdmadev_mad_address source = *rdmadev_mad_source(event.message);
  rdmadev_mad_free(event.message);
  EXPECT_EQ(source.path.dgid.raw[0], 0xfe) << "the query had no GRH";

  constexpr uint8_t get_response = 0x81;
  constexpr uint32_t mtu_1024 = 3;
  View<wire::MadHeader>{mad.data()}.set(wire::MadHeader::method, get_response);
  View<PathRecord>{View<wire::SaHeader>{mad.data()}.at(wire::SaHeader::data).data()}
      .set(PathRecord::dlid, lid)
      .set(PathRecord::pkey, 0xffff)
      .set(PathRecord::mtu, mtu_1024);
  const iovec whole{mad.data(), mad.size()};
  const rdmadev_mad_send_attr reply{
      .size = sizeof reply, .to = source, .iov = &whole, .iov_count = 1};
  ok(rdmadev_mad_send(agent, &reply));
}

TEST(VirtualFunction, OnInfiniBandAsksTheSaAndConnectsWithAGrh) {
  CabledCards cards{"model=vf,link=ib,lid=2", "link=ib,lid=1,mac=02:00:00:00:00:01"};
  const rdmadev_mad_agent_attr attr{.size = sizeof attr,
                                    .method_mask = {1 << wire::mad_method::get},
                                    .mgmt_class = wire::mad_class::subnet_admin,
                                    .class_version = wire::sa_class_version};
  rdmadev_mad_agent* sa = nullptr;
  ok(rdmadev_mad_register(cards.far.device, &attr, &sa));
  cards.near.meanwhile = [&] {
    rdmadev_progress(cards.far.device);
    answer_as_sa(sa, 1);
  };
  rdmadev_gid far{};
  ok(rdmadev_query_gid(cards.far.device, 0, &far));
  std::array<char, INET6_ADDRSTRLEN> text{};
  CabledCards::connect(cards.near, cards.far,
                       inet_ntop(AF_INET6, far.raw, text.data(), text.size()));
}

template <class Layout>
std::string as_section(std::string_view section, const std::byte* reply) {
  const ConstView<Layout> capabilities{reply + mlx5::hw::QueryHcaCapOut::capability.bit / 8};
  std::string text;
  Layout::each_field([&](std::string_view name, Field<Layout> field) {
    text += fmt::format("{}.{}={:#x}\n", section, name, capabilities.get(field));
  });
  return text;
}

TEST(ModelFiles, ARealCardsCapabilitiesAreTakenOnAsFarAsTheEmulatorGoes) {
  namespace hw = mlx5::hw;
  const auto trace = mlx5::test::read_boot_trace();
  if (!trace) {
    GTEST_SKIP() << "../shared is absent";
  }
  std::string text;
  for (const auto& command : *trace) {
    const auto answers = [&](hw::CapabilityType type) {
      return command.opcode == hw::Opcode::query_hca_cap &&
             command.op_mod == capability_op_mod(type, hw::CapabilityMode::maximum);
    };
    if (answers(hw::CapabilityType::general)) {
      text += as_section<hw::CmdHcaCap>("general", command.output.data());
    } else if (answers(hw::CapabilityType::roce)) {
      text += as_section<hw::RoceCap>("roce", command.output.data());
    }
  }
  const ModelFile card{text};
  const rdmadev_info info = describe_card(Station{"emu_mlx5," + card.key()});
  // That firmware had no windows and no tag matching, but 2^24 CQs.
  EXPECT_EQ(
      info.capabilities & (RDMADEV_CAP_MW_TYPE_1 | RDMADEV_CAP_TAG_MATCHING | RDMADEV_CAP_XRC),
      RDMADEV_CAP_XRC);
  EXPECT_EQ(info.max_cq, describe_card(Station{"emu_mlx5"}).max_cq);
  expect_connection(card.key());
}

TEST(ModelFiles, ReadAsEditorsSaveThem) {
  const ModelFile card{
      "\xef\xbb\xbf# mine\r\n\r\n  General.LOG_MAX_CQ = 0XA  # few\r\n\tgeneral.xrc=0"};
  const rdmadev_info info = describe_card(Station{"emu_mlx5," + card.key()});
  EXPECT_EQ(info.max_cq, 1024U);
  EXPECT_EQ(info.capabilities & RDMADEV_CAP_XRC, 0U);
}

TEST(ModelFiles, AMistakeIsNamed) {
  using namespace std::string_view_literals;
  rdmadev_device* device = nullptr;
  const auto open = [&](const std::string& key) {
    return rdmadev_open(("emu_mlx5," + key).c_str(), &device);
  };
  for (const auto& [text, cause] :
       {std::pair{"\n\nlog_max_cq=1"sv, "line 3: there is no section 'log_max_cq'"},
        {"general.cqs=1", "no field 'cqs'"},
        {"general.xrc=2", "from 0 to 0x1, not '2'"},
        {"general.xrc", "not ''"},
        {"\xff\xfeg\0e\0"sv, "UTF-16"}}) {
    EXPECT_TRUE(refused(open(ModelFile{text}.key()), EINVAL, cause));
  }
  EXPECT_TRUE(refused(open("model_file=/dev/zero"), EFBIG, "larger than 4 MiB"));
  EXPECT_TRUE(refused(open("model_file=/"), EISDIR, "cannot be read"));
  EXPECT_TRUE(refused(open("model=cx3"), EINVAL, "cx5, cx4lx, cx6dx, cx7, vf"));
}

}  // namespace
}  // namespace rdmadev::test
