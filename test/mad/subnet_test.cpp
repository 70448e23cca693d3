// QP0, with the test as the subnet manager.
#include <set>

#include "test/mad/ports.hpp"

namespace rdmadev::test {
namespace {

constexpr uint16_t node_info = 0x11, port_info = 0x15, pkey_table = 0x16, sm_info = 0x20;
constexpr uint16_t returning = 0x8000, invalid_value = 0x1c;
constexpr rdmadev_mad_address permissive{.path = {.dlid = 0xffff}};

namespace in_smp {
constexpr Place m_key{24, 8}, route_lids{32, 4}, first_hop{129, 1}, node_guid{76, 8},
    new_m_key{64, 8}, lid{80, 2}, sm_lid{82, 2}, capabilities{84, 4}, state{96, 1},
    physical_state{97, 1}, lmc{98, 1}, neighbour_mtu{100, 1}, first_pkeys{64, 4};
}

class Subnet : public Ports {
 protected:
  void SetUp() override {
    plug("ib", ",lid=0");
    manager = agent(*a, serving(directed_class, {}));
  }

  Bytes smp(uint8_t method, uint16_t attribute, unsigned hops) {
    Bytes bytes = message(directed_class, method, ++transaction);
    bytes.resize(RDMADEV_MAD_SIZE);
    put(bytes, at::attribute, attribute);
    put(bytes, at::hop_count, hops);
    put(bytes, in_smp::route_lids, UINT32_MAX);
    put(bytes, in_smp::first_hop, 1);
    return bytes;
  }

  // Returns the status.
  uint64_t change_port(unsigned hops, std::initializer_list<std::pair<Place, uint64_t>> changes) {
    const Bytes now = ask(manager, permissive, smp(get, port_info, hops));
    Bytes request = smp(set, port_info, hops);
    std::copy_n(&now[64], 64, &request[64]);
    put(request, in_smp::state, 0);
    put(request, in_smp::physical_state, 0);
    for (const auto& [place, value] : changes) {
      put(request, place, value);
    }
    return field(ask(manager, permissive, request), at::status) ^ returning;
  }

  // They get LIDs 8 and 16.
  void activate(unsigned lmc = 0) {
    for (const unsigned hops : {0, 1}) {
      ASSERT_EQ(
          change_port(hops, {{in_smp::lid, 8 << hops}, {in_smp::sm_lid, 8}, {in_smp::lmc, lmc}}),
          0);
      ASSERT_EQ(change_port(hops, {{in_smp::state, RDMADEV_PORT_ARMED}}), 0);
      ASSERT_EQ(change_port(hops, {{in_smp::state, RDMADEV_PORT_ACTIVE}}), 0);
    }
  }

  std::set<uint32_t> events_until(const Station& station, uint32_t last) const {
    std::set<uint32_t> types;
    await("an event of the port", [&] {
      progress();
      for (rdmadev_event event; rdmadev_get_event(station.device, &event) == 0;) {
        types.insert(event.type);
      }
      return types.contains(last);
    });
    return types;
  }

  rdmadev_mad_agent* manager = nullptr;
  uint32_t transaction = 0;
};

TEST_P(Subnet, ADirectedRouteReachesThisPortOrItsNeighbour) {
  for (const unsigned hops : {0, 1}) {
    rdmadev_info info{.size = sizeof info};
    ok(rdmadev_query((hops == 0 ? a : b)->device, &info));
    const Bytes answer = ask(manager, permissive, smp(get, node_info, hops));
    EXPECT_EQ(field(answer, at::status), returning);
    EXPECT_EQ(field(answer, at::hop_pointer), 0);
    EXPECT_EQ(field(answer, in_smp::node_guid), info.node_guid);
  }
  EXPECT_TRUE(refused(send(manager, permissive, with(smp(get, node_info, 1), in_smp::first_hop, 2)),
                      EINVAL, "port 1"));
  EXPECT_TRUE(refused(send(manager, permissive, smp(get, node_info, 64)), EINVAL, "route"));
  // An adapter forwards nothing.
  ok(send(manager, permissive, smp(get, node_info, 2), {.timeout_ms = 20}));
  EXPECT_EQ(next(manager).event.status, -ETIMEDOUT);
}

TEST_P(Subnet, APortCarriesDataOnlyOnceItsManagerHasArmedIt) {
  EXPECT_EQ(b->port().state, RDMADEV_PORT_INIT);
  rdmadev_sa_path path{.size = sizeof path};
  const rdmadev_gid anywhere = gid("fe80::1");
  EXPECT_TRUE(refused(rdmadev_sa_get_path(a->device, &anywhere, 9, &path), ENETDOWN, "opensm"));
  EXPECT_EQ(change_port(1, {{in_smp::state, RDMADEV_PORT_ACTIVE}}), invalid_value);
  EXPECT_EQ(change_port(1, {{in_smp::lid, 0xc000}}), invalid_value);
  EXPECT_EQ(change_port(0, {{in_smp::lid, 8}}), 0);
  EXPECT_EQ(change_port(1, {{in_smp::lid, 16}}), 0);
  const Bytes counters = with(message(performance_class, get, 1), at::attribute, 0x12);
  ok(send(manager, address_of(*b), counters, {.timeout_ms = 20}));
  EXPECT_EQ(next(manager).event.status, -ETIMEDOUT);

  activate();
  EXPECT_TRUE(events_until(*b, RDMADEV_EVENT_PORT_ACTIVE).contains(RDMADEV_EVENT_LID_CHANGE));
  rdmadev_subnet_info subnet{.size = sizeof subnet};
  ok(rdmadev_query_subnet(b->device, &subnet));
  EXPECT_EQ(subnet.state, RDMADEV_PORT_ACTIVE);
  EXPECT_EQ(subnet.lid, 16);
  EXPECT_EQ(subnet.sm_lid, 8);
  constexpr Place packets_received{100, 4};
  EXPECT_GT(field(ask(manager, address_of(*b), counters), packets_received), 5);
  const Bytes by_lid = with(message(subnet_class, get, 1), at::attribute, port_info);
  EXPECT_EQ(field(ask(manager, address_of(*b), by_lid), in_smp::lid), 16);
  EXPECT_EQ(field(ask(manager, address_of(*a), by_lid), in_smp::lid), 8);
}

TEST_P(Subnet, AnActivePortReportsTheMtuThatItsManagerChose) {
  constexpr uint64_t mtu_2048 = 4 << 4;
  ASSERT_EQ(change_port(1, {{in_smp::neighbour_mtu, mtu_2048}}), 0);
  EXPECT_EQ(b->port().active_mtu, 4096);
  activate();
  EXPECT_EQ(a->port().active_mtu, 4096);
  EXPECT_EQ(b->port().active_mtu, 2048);
}

TEST_P(Subnet, SmInfoIsForAnAgentAndNotTheFirmware) {
  EXPECT_EQ(field(ask(manager, permissive, smp(get, sm_info, 1)), at::status), returning | 0x0c);
  rdmadev_mad_agent* other = agent(*b, serving(directed_class, {get}));
  ok(rdmadev_modify_port(b->device, RDMADEV_PORT_SM, 0));
  const auto announces = [&] {
    return field(ask(manager, permissive, smp(get, port_info, 1)), in_smp::capabilities) & 2;
  };
  EXPECT_TRUE(announces());
  ok(send(manager, permissive, smp(get, sm_info, 1), {.timeout_ms = 30'000}));
  const Polled asked = next(other);
  ok(send(other, asked.source,
          with(with(asked.bytes, at::method, get_response), at::status, returning)));
  EXPECT_EQ(field(next(manager).bytes, at::status), returning);
  ok(rdmadev_modify_port(b->device, 0, RDMADEV_PORT_SM));
  EXPECT_FALSE(announces());
}

TEST_P(Subnet, TheFirmwareChecksTheMKey) {
  EXPECT_EQ(change_port(1, {{in_smp::new_m_key, 0xfeed}}), 0);
  ok(send(manager, permissive, smp(set, pkey_table, 1), {.timeout_ms = 20}));
  EXPECT_EQ(next(manager).event.status, -ETIMEDOUT);
  uint16_t pkey = 0;
  ok(rdmadev_query_pkey(b->device, 0, &pkey));
  EXPECT_EQ(pkey, 0xffff);
  ask(manager, permissive, with(smp(set, pkey_table, 1), in_smp::m_key, 0xfeed));
  ok(rdmadev_query_pkey(b->device, 0, &pkey));
  EXPECT_EQ(pkey, 0);
}

TEST_P(Subnet, ADatagramTellsWhichLidItWasSentTo) {
  activate(2);
  rdmadev_pd* pd = nullptr;
  rdmadev_mr* mr = nullptr;
  rdmadev_cq* cq = nullptr;
  rdmadev_qp* qp = nullptr;
  rdmadev_ah* ah = nullptr;
  static std::array<uint8_t, 40> header;
  const rdmadev_cq_attr cq_attr{.size = sizeof cq_attr, .cqe = 4};
  const rdmadev_path path{.dlid = 19};
  ok(rdmadev_alloc_pd(b->device, &pd));
  ok(rdmadev_reg_mr(pd, header.data(), header.size(), RDMADEV_ACCESS_LOCAL_WRITE, &mr));
  ok(rdmadev_create_cq(b->device, &cq_attr, &cq));
  ok(rdmadev_create_ah(pd, &path, &ah));
  const rdmadev_qp_init_attr init{.size = sizeof init,
                                  .qp_type = RDMADEV_QPT_UD,
                                  .send_cq = cq,
                                  .recv_cq = cq,
                                  .cap = {1, 1, 1, 1}};
  ok(rdmadev_create_qp(pd, &init, &qp));
  for (const auto& [state, mask] :
       {std::pair<uint32_t, uint32_t>{RDMADEV_QPS_INIT, RDMADEV_QP_QKEY},
        {RDMADEV_QPS_RTR, 0},
        {RDMADEV_QPS_RTS, RDMADEV_QP_SQ_PSN}}) {
    const rdmadev_qp_attr attr{.size = sizeof attr, .qp_state = state, .qkey = 7};
    ok(rdmadev_modify_qp(qp, &attr, RDMADEV_QP_STATE | mask));
  }
  const rdmadev_sge room{reinterpret_cast<uintptr_t>(header.data()), header.size(),
                         rdmadev_mr_lkey(mr)};
  const rdmadev_recv_wr receive{1, &room, 1};
  const rdmadev_send_wr request{.opcode = RDMADEV_WR_SEND,
                                .wr = {.ud = {ah, rdmadev_qp_num(qp), 7}}};
  ASSERT_EQ(rdmadev_post_recv(qp, &receive, 1), 1);
  ASSERT_EQ(rdmadev_post_send(qp, &request, 1), 1);
  rdmadev_wc completion{};
  await("the datagram", [&] { return rdmadev_poll(cq, &completion, 1) == 1; });
  EXPECT_EQ(completion.ud.slid, 16);
  EXPECT_EQ(completion.ud.path_bits, 3);
}

TEST_P(Subnet, AnAnswerKeepsThePartitionAndTheLidOfItsRequest) {
  activate(2);
  ask(manager, permissive, with(smp(set, pkey_table, 0), in_smp::first_pkeys, 0xffff'8001));
  ask(manager, permissive, with(smp(set, pkey_table, 1), {64, 6}, 0xffff'0000'0001));
  events_until(*a, RDMADEV_EVENT_PKEY_CHANGE);
  events_until(*b, RDMADEV_EVENT_PKEY_CHANGE);

  rdmadev_mad_agent* server = agent(*b, serving(plain_class, {get}));
  rdmadev_mad_address to{.path = {.dlid = 19}, .pkey_index = 1, .path_bits = 2};
  ok(send(manager, to, message(plain_class, get, 1), {.timeout_ms = 30'000}));
  const Polled asked = next(server);
  EXPECT_EQ(asked.source.pkey_index, 2);
  EXPECT_EQ(asked.source.qp_num, 1);
  EXPECT_EQ(asked.source.path.dlid, 10);
  EXPECT_EQ(asked.source.path_bits, 3);
  ok(send(server, asked.source, with(asked.bytes, at::method, get_response)));
  const Polled answered = next(manager);
  EXPECT_EQ(answered.source.pkey_index, 1);
  EXPECT_EQ(answered.source.path.dlid, 19);

  to.pkey_index = 2;
  ok(send(manager, to, message(plain_class, get, 2)));
  EXPECT_EQ(next(manager).event.status, -EINVAL);
}

class SecondPort : public Subnet {
 protected:
  void SetUp() override {
    plug("ib", ",lid=0,cabled_port=2,phys_port=2");
    manager = agent(*a, serving(directed_class, {}));
  }
};

TEST_P(SecondPort, ADirectedRouteNamesItByTheCardsNumber) {
  constexpr Place port_count{67, 1}, local_port{100, 1}, first_hop_back{193, 1};
  const Bytes answer = ask(manager, permissive, with(smp(get, node_info, 1), in_smp::first_hop, 2));
  EXPECT_EQ(field(answer, port_count), 2);
  EXPECT_EQ(field(answer, local_port), 2);
  EXPECT_EQ(field(answer, first_hop_back), 2);
  EXPECT_TRUE(refused(send(manager, permissive, smp(get, node_info, 1)), EINVAL, "port 2"));
}

INSTANTIATE_TEST_SUITE_P(, SecondPort, testing::Values("emu_mlx4"), family_name);
INSTANTIATE_TEST_SUITE_P(, Subnet, testing::ValuesIn(infiniband_families), family_name);

}  // namespace
}  // namespace rdmadev::test
