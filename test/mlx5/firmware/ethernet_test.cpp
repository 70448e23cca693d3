// The port, raw Ethernet queues and flow steering, between two cards on a cable.
#include <arpa/inet.h>

#include "lib/base/bits.hpp"
#include "pmd/mlx5/hw/counters.hpp"
#include "test/mlx5/firmware/nic.hpp"

namespace rdmadev::mlx5::test {
namespace {

using hw::CommandStatus;
using hw::FlowDestinationType;
using hw::NicVportContext;
using hw::Opcode;
using hw::RegisterId;
using hw::SqcState;
using Select = hw::ModifyNicVportFieldSelect;
using Mac = std::array<uint8_t, 6>;

constexpr uint16_t arp = 0x0806;
constexpr uint16_t ipv4 = 0x0800;
constexpr Mac near_mac = {2, 0, 0, 0, 0, 1};
constexpr Mac far_mac = {2, 0, 0, 0, 0, 2};
constexpr uint16_t tcp_headers_size = 54;

Bytes frame(uint16_t ethertype, size_t payload = 50, const Mac& to = far_mac) {
  return join(to, near_mac, Be16{ethertype}, pattern(payload));
}

// From 66.9.149.187:2794 to 161.142.100.80:1766, with FIN, PSH and ACK, and no checksums.
Bytes tcp_frame(uint16_t payload) {
  const std::array<Be32, 10> headers = {
      0x45000000U + 40 + payload, 0x00070000, 0x40060000, 0x420995bb, 0xa18e6450,
      2794U << 16 | 1766,         1000,       0,          0x5019ffff, 0};
  return join(far_mac, near_mac, Be16{ipv4}, headers, pattern(payload));
}

class Ethernet : public testing::Test {
 protected:
  Ethernet() {
    near.host.peer = &far.host;
    far.host.peer = &near.host;
    far.host.pass(std::chrono::seconds{1});
    far.host.events();  // the link coming up
  }

  size_t delivered(const Bytes& bytes) {
    EXPECT_EQ(near.send(bytes), "ok");
    return far.receive(rq).size();
  }

  Nic near{"cable=ethernet,mac=02:00:00:00:00:01"};
  Nic far{"cable=ethernet,mac=02:00:00:00:00:02"};
  TestRq rq = far.make_rq();
  uint32_t tir = far.make_tir(rq);
};

TEST_F(Ethernet, NothingArrivesWithoutARootTable) {
  EXPECT_EQ(delivered(frame(arp)), 0U);
  far.receive_all(tir);
  near.send(frame(arp, 28));
  Bytes padded = frame(arp, 28);
  padded.resize(60);
  EXPECT_EQ(far.receive(rq).at(0).frame, padded);
}

TEST_F(Ethernet, EntriesMatchInOrderAndAMissMovesOn) {
  TestRq other = far.make_rq();
  const auto ethertype = with(Headers::ethertype, 0xffff);
  const uint32_t second = far.make_table(2);
  const uint32_t first = far.make_table(1, [&](auto context) {
    context.set(hw::FlowTableContext::table_miss_action, hw::FlowTableMissAction::fwd)
        .set(hw::FlowTableContext::table_miss_id, second);
  });
  far.set_root(first);
  const uint32_t other_tir = far.make_tir(other);
  for (const auto [table, index, type, target] : {std::array<uint32_t, 4>{first, 5, arp, other_tir},
                                                  {first, 3, arp, tir},
                                                  {second, 0, ipv4, other_tir}}) {
    EXPECT_TRUE(succeeded(far.add_rule(table, index, ethertype, with(Headers::ethertype, type),
                                       FlowDestinationType::tir, target)));
  }
  for (const uint16_t type : {arp, ipv4, uint16_t{0x88b5}}) {
    near.send(frame(type));
  }
  const auto received = far.receive(rq);
  ASSERT_EQ(received.size(), 1U);
  EXPECT_EQ(received[0].cqe.sop_drop_qpn, 103U);
  const auto others = far.receive(other);
  ASSERT_EQ(others.size(), 1U);
  EXPECT_EQ(others[0].frame, frame(ipv4));
}

TEST_F(Ethernet, RulesAreChecked) {
  const uint32_t table = far.make_table(4);
  const auto none = with(Headers::ethertype, 0);
  const auto to_tir = FlowDestinationType::tir;
  EXPECT_TRUE(refused(far.add_rule(table, 0, none, with(Headers::frag, 1), to_tir, tir),
                      CommandStatus::bad_parameter, "outside its group's mask"));
  EXPECT_TRUE(refused(far.add_rule(table, 0, none, none, to_tir, tir), CommandStatus::bad_index));
  EXPECT_TRUE(refused(far.add_rule(table, 16, none, none, to_tir, tir), CommandStatus::bad_index));
  EXPECT_TRUE(refused(far.add_rule(table, 1, none, none, to_tir, 99), CommandStatus::bad_resource));
  EXPECT_TRUE(refused(
      far.add_rule(table, 2, none, none, FlowDestinationType::flow_table, far.make_table(4)),
      CommandStatus::bad_parameter, "cannot follow"));
}

TEST_F(Ethernet, WhatIsInUseCannotBeDestroyed) {
  far.receive_all(tir);
  const auto destroy = [&]<class In>(Opcode opcode, Field<In> field, uint32_t number) {
    return refused(far.host.run(Command<In>{opcode}.set(field, number)),
                   CommandStatus::bad_resource_state, "still has");
  };
  EXPECT_TRUE(destroy(Opcode::destroy_tir, hw::DestroyTirIn::tirn, tir));
  EXPECT_TRUE(destroy(Opcode::destroy_rq, hw::DestroyRqIn::rqn, rq.number));
  EXPECT_TRUE(destroy(Opcode::destroy_cq, hw::DestroyCqIn::cqn, rq.cq.number));
  EXPECT_TRUE(destroy(Opcode::destroy_eq, hw::DestroyEqIn::eq_number, far.host.eq->number));
}

TEST_F(Ethernet, TheVportFiltersAddressesUnlessPromiscuous) {
  far.receive_all(tir);
  EXPECT_EQ(delivered(frame(arp, 50, {0xff, 0xff, 0xff, 0xff, 0xff, 0xff})), 1U);
  for (const auto& [address, bit] : {std::pair{Mac{2, 0, 0, 0, 0, 9}, NicVportContext::promisc_uc},
                                     {Mac{0x33, 0x33, 0, 0, 0, 1}, NicVportContext::promisc_mc}}) {
    EXPECT_EQ(delivered(frame(arp, 50, address)), 0U);
    far.modify_vport(Select::promisc, with(bit, true));
    EXPECT_EQ(delivered(frame(arp, 50, address)), 1U);
  }
}

TEST_F(Ethernet, TheMtuMustBeRaisedInBothThePortAndTheVport) {
  far.receive_all(tir);
  const auto set_mtus = [&](uint32_t port, uint32_t vport) {
    for (Nic* nic : {&near, &far}) {
      nic->write_register(RegisterId::pmtu, with(hw::PmtuReg::admin_mtu, port));
      nic->modify_vport(Select::mtu, with(NicVportContext::mtu, vport));
    }
    return delivered(frame(arp, 3000));
  };
  EXPECT_EQ(set_mtus(3022, 1522), 0U);
  EXPECT_EQ(set_mtus(1522, 3022), 0U);
  // The MTU counts the header and the FCS.
  EXPECT_EQ(set_mtus(3017, 3017), 0U);
  EXPECT_EQ(set_mtus(3018, 3018), 1U);
  EXPECT_TRUE(refused(far.write_register(RegisterId::pmtu, with(hw::PmtuReg::admin_mtu, 20000)),
                      CommandStatus::bad_parameter));
}

TEST_F(Ethernet, PaosNeedsItsEnableBitAndAPortCountedFromOne) {
  far.receive_all(tir);
  far.host.events();
  const auto down = [&](uint32_t port, bool enable) {
    return far.write_register<hw::PaosReg>(RegisterId::paos, [&](auto paos) {
      paos.set(hw::PaosReg::admin_status, hw::PortStatus::down)
          .set(hw::PaosReg::local_port, port)
          .set(hw::PaosReg::ase, enable);
    });
  };
  EXPECT_TRUE(refused(down(0, true), CommandStatus::bad_parameter, "count from 1"));
  EXPECT_TRUE(succeeded(down(1, false)));
  EXPECT_EQ(delivered(frame(arp)), 1U);
  EXPECT_TRUE(succeeded(down(1, true)));
  EXPECT_EQ(delivered(frame(arp)), 0U);
  const hw::Eqe event = far.host.events().at(0);
  EXPECT_EQ(event.type, hw::EventType::port_change);
  EXPECT_EQ(event.sub_type, to_underlying(hw::PortChangeSubtype::down));
  EXPECT_EQ(event.data.port.port, 0x10);
}

TEST_F(Ethernet, AShortInlineHeaderStopsTheQueueUntilItIsReset) {
  EXPECT_EQ(near.send(frame(arp), 2), "local_qp_op_err");
  EXPECT_EQ(near.send(frame(arp)), "wr_flush_err");
  EXPECT_TRUE(
      refused(near.move_sq(SqcState::rdy, SqcState::rst), CommandStatus::bad_resource_state));
  EXPECT_TRUE(refused(near.move_sq(SqcState::err, SqcState::rdy), CommandStatus::bad_parameter));
  EXPECT_TRUE(succeeded(near.move_sq(SqcState::err, SqcState::rst)));
  EXPECT_TRUE(succeeded(near.move_sq(SqcState::rst, SqcState::rdy)));
  EXPECT_EQ(near.send(frame(arp)), "ok");
}

TEST_F(Ethernet, AnRqReceivesOnlyWhenReadyAndThroughKeysOfItsPd) {
  far.receive_all(tir);
  far.move_rq(rq, SqcState::rdy, SqcState::rst);
  EXPECT_EQ(delivered(frame(arp)), 0U);

  const uint32_t foreign_pd = far.host.alloc_pd();
  TestRq foreign = far.make_rq([&](auto rqc) { rqc.at(hw::Rqc::wq).set(hw::Wq::pd, foreign_pd); });
  far.receive_all(far.make_tir(foreign));
  near.send(frame(arp));
  EXPECT_EQ(std::bit_cast<hw::ErrorCqe>(far.receive(foreign).at(0).cqe).syndrome,
            hw::CqeSyndrome::local_prot_err);
}

TEST_F(Ethernet, FramesWithoutABufferAreCounted) {
  const uint32_t counter = far.host.must<hw::AllocQCounterOut>(Command{Opcode::alloc_q_counter})
                               .get(hw::AllocQCounterOut::counter_set_id);
  far.receive_all(far.make_tir(far.make_rq(with(hw::Rqc::counter_set_id, counter))));
  for (int i = 0; i < 11; ++i) {
    near.send(frame(arp));
  }
  Command<hw::QueryQCounterIn> query{Opcode::query_q_counter};
  query.set(hw::QueryQCounterIn::counter_set_id, counter);
  EXPECT_EQ(far.host.must<hw::QueryQCounterOut>(query).get(hw::QueryQCounterOut::out_of_buffer),
            3U);
}

TEST_F(Ethernet, ALargeSendIsCutIntoValidSegments) {
  far.receive_all(tir);
  const uint8_t both = hw::eth_wqe_l3_csum | hw::eth_wqe_l4_csum;
  EXPECT_EQ(near.send(tcp_frame(2501), tcp_headers_size, both, 1000), "ok");
  const auto segments = far.receive(rq);
  ASSERT_EQ(segments.size(), 3U);
  Bytes payload;
  for (uint32_t i = 0; i < segments.size(); ++i) {
    const Bytes& bytes = segments[i].frame;
    EXPECT_EQ(segments[i].cqe.hds_ip_ext, hw::cqe_l2_ok | hw::cqe_l3_ok | hw::cqe_l4_ok);
    EXPECT_EQ(load<Be16>(&bytes[16]), bytes.size() - 14);
    EXPECT_EQ(load<Be16>(&bytes[18]), 7 + i);
    EXPECT_EQ(load<Be32>(&bytes[38]), 1000 + 1000 * i);
    EXPECT_EQ(bytes[47], i == 2 ? std::byte{0x19} : std::byte{0x10});
    payload.insert(payload.end(), bytes.begin() + tcp_headers_size, bytes.end());
  }
  EXPECT_EQ(payload, pattern(2501));

  near.send(tcp_frame(100));
  EXPECT_EQ(far.receive(rq).at(0).cqe.hds_ip_ext, hw::cqe_l2_ok);
  EXPECT_EQ(near.send(tcp_frame(2501), 14, both, 1000), "local_qp_op_err");
}

// The key, the flow and its hash are the example of Microsoft's RSS specification.
TEST_F(Ethernet, TheToeplitzHashPicksTheQueue) {
  std::array queues = {far.make_rq(), far.make_rq()};
  Command<hw::CreateRqtIn> rqt{Opcode::create_rqt};
  rqt.append({uint64_t{queues[0].number} << 32 | queues[1].number})
      .at(hw::CreateRqtIn::rqt_context)
      .set(hw::Rqtc::rqt_max_size, 2)
      .set(hw::Rqtc::rqt_actual_size, 2);
  const uint32_t table = far.host.must<hw::CreateRqtOut>(rqt).get(hw::CreateRqtOut::rqtn);
  far.receive_all(far.make_tir([&](View<hw::Tirc> context) {
    const std::array<Be64, 5> key = {0x6d5a56da255b0ec2, 0x4167253d43a38fb0, 0xd0ca2bcbae7b30b4,
                                     0x77cb2da38030f20c, 0x6a42b73bbeac01fa};
    store(context.at(hw::Tirc::rx_hash_toeplitz_key).data(), key);
    context.set(hw::Tirc::disp_type, hw::TircDispType::indirect)
        .set(hw::Tirc::indirect_table, table)
        .set(hw::Tirc::rx_hash_fn, hw::RxHashFn::toeplitz)
        .at(hw::Tirc::rx_hash_field_selector_outer)
        .set(hw::RxHashFieldSelect::selected_fields, 0xf);
  }));
  Bytes flow = tcp_frame(10);
  near.send(flow);
  EXPECT_EQ(far.receive(queues[0]).at(0).cqe.rss_hash_result, 0x51ccc178U);
  for (uint16_t port = 1; port <= 7; ++port) {
    store(&flow[34], Be16{port});
    near.send(flow);
  }
  const auto odd = far.receive(queues[1]);
  EXPECT_FALSE(odd.empty());
  EXPECT_TRUE(std::ranges::all_of(odd, [](auto& got) { return got.cqe.rss_hash_result % 2 == 1; }));
}

TEST_F(Ethernet, TruncatedHeadersAreDeliveredAsTheyCame) {
  for (const uint16_t type : {ipv4, uint16_t{0x86dd}, uint16_t{0x88a8}}) {
    TestRq fresh = far.make_rq();
    far.receive_all(far.make_tir(fresh));
    for (const uint8_t filler : {0x00, 0x06, 0x4f, 0xff}) {
      const Bytes bytes = join(far_mac, near_mac, Be16{type}, Bytes(46, std::byte{filler}));
      EXPECT_EQ(near.send(bytes, 14, hw::eth_wqe_l4_csum), "ok");
      EXPECT_EQ(far.receive(fresh).at(0).frame, bytes);
    }
  }
}

TEST(Vport, ComesUpByItselfAndTakesRoceEnOnlyWithItsSelector) {
  TestHost host;
  host.bring_up();
  EXPECT_EQ(host.must<hw::QueryVportStateOut>(Command{Opcode::query_vport_state})
                .view()
                .get<hw::VportState>(hw::QueryVportStateOut::admin_state),
            hw::VportState::up);
  for (const bool selected : {false, true}) {
    Command<hw::ModifyNicVportContextIn> modify{Opcode::modify_nic_vport_context};
    modify.at(hw::ModifyNicVportContextIn::nic_vport_context).set(NicVportContext::roce_en, true);
    modify.at(hw::ModifyNicVportContextIn::field_select).set(Select::roce_en, selected);
    host.must(modify);
    const auto reply =
        host.must<hw::QueryNicVportContextOut>(Command{Opcode::query_nic_vport_context});
    EXPECT_EQ(reply.at(hw::QueryNicVportContextOut::nic_vport_context)
                  .get<bool>(NicVportContext::roce_en),
              selected);
  }
}

TEST(Vport, RoceAddressesAreChecked) {
  using Entry = hw::RoceAddrLayout;
  using In = hw::SetRoceAddressIn;
  TestHost host;
  host.bring_up();
  Command<In> good{Opcode::set_roce_address};
  const auto entry = good.at(In::roce_address);
  inet_pton(AF_INET6, "::ffff:192.0.2.1", entry.at(Entry::source_l3_address).data());
  entry.set(Entry::roce_version, hw::RoceVersion::v2)
      .set(Entry::source_mac_47_32, 0x0204)
      .set(Entry::source_mac_31_0, 0x06080a0c)
      .set(Entry::vlan_valid, true)
      .set(Entry::vlan_id, 7);
  host.must(good);
  const auto stored = host.must<hw::QueryRoceAddressOut>(Command{Opcode::query_roce_address});
  EXPECT_EQ(describe(stored.at(hw::QueryRoceAddressOut::roce_address)), describe(entry));

  EXPECT_TRUE(
      refused(host.run(Command{good}.set(In::roce_address_index, 256)), CommandStatus::bad_index));
  host.must(Command{good}.set(In::vhca_port_num, 1));
  EXPECT_TRUE(
      refused(host.run(Command{good}.set(In::vhca_port_num, 2)), CommandStatus::bad_parameter));
  entry.set(Entry::roce_l3_type, hw::RoceL3Type::ipv6);
  EXPECT_TRUE(refused(host.run(good), CommandStatus::bad_parameter, "roce_l3_type"));
  entry.set(Entry::roce_version, hw::RoceVersion::v1);
  EXPECT_TRUE(refused(host.run(good), CommandStatus::bad_parameter, "version 2"));
}

TEST(Vport, InfiniBandHasNoRoce) {
  TestHost host{"link=ib"};
  host.bring_up();
  EXPECT_TRUE(refused(host.run(Command<hw::SetRoceAddressIn>{Opcode::set_roce_address}),
                      CommandStatus::bad_operation));
}

}  // namespace
}  // namespace rdmadev::mlx5::test
