// The QP states, and the unreliable services.
#include <gmock/gmock.h>

#include "lib/wire/headers.hpp"
#include "test/emu/fake_family.hpp"

namespace rdmadev::emu::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;
using enum SendOpcode;
using enum Status;

TEST(States, EachRequestIsFlushedOnceAndLateOnesToo) {
  CardPair pair;
  const auto [requester, responder] = pair.connect();
  const Region& near = pair.a.add_region(Bytes(1 << 20));
  responder.post_receive({{pair.b.add_region(Bytes(1 << 20)).all()}});
  responder.post_receive({});
  for (int i = 0; i < 3; ++i) {
    requester.post({.local = {near.all()}, .signalled = false});
  }
  pair.run_for(2us);
  requester.change(QpState::error);
  responder.qp->fail();
  pair.run_for(1s);
  EXPECT_EQ(requester.send_statuses(), std::vector(3, flushed));
  EXPECT_EQ(responder.receive_statuses(), std::vector(2, flushed));

  requester.post({});
  responder.post_receive({});
  pair.run_for(100ms);
  EXPECT_EQ(requester.send_statuses(), std::vector(4, flushed));
  EXPECT_EQ(responder.receive_statuses(), std::vector(3, flushed));
}

TEST(States, AResetQpStartsAfresh) {
  CardPair pair;
  const auto [requester, responder] = pair.connect();
  requester.post({});
  pair.settle();
  for (FakeQp* qp : {&requester, &responder}) {
    QpAttributes attributes = qp->qp->attributes();
    attributes.send_psn = attributes.receive_psn = 77;
    qp->change(QpState::reset);
    bring_up(*qp, attributes);
  }
  EXPECT_EQ(pair.run(requester, {write}), success);
  EXPECT_EQ(requester.sent.size(), 1);
}

TEST(States, AQpMayBeDestroyedInTheMiddleOfItsWork) {
  CardPair pair;
  const auto [requester, responder] = pair.connect();
  requester.post(
      {read, {pair.a.add_region(Bytes(1 << 20)).all()}, pair.b.add_region(Bytes(1 << 20)).all()});
  pair.run_for(2us);
  requester.qp.reset();
  responder.qp.reset();
  pair.run_for(1s);
  EXPECT_THAT(requester.sent, IsEmpty());
  EXPECT_NE(pair.a.transport->create_qp(QpType::rc, requester.number, requester), nullptr);
}

TEST(States, OnlyTheSpecificationsTransitions) {
  CardPair pair;
  FakeQp& qp = pair.a.add_qp();
  const auto allowed = [&](QpState state) { return qp.qp->modify(state, {}); };
  EXPECT_FALSE(allowed(QpState::rtr));
  EXPECT_TRUE(allowed(QpState::init));
  EXPECT_FALSE(allowed(QpState::rts));
  EXPECT_TRUE(allowed(QpState::rtr));
  EXPECT_FALSE(allowed(QpState::sqd));
  EXPECT_TRUE(allowed(QpState::rts));
  EXPECT_FALSE(allowed(QpState::sqe));
  EXPECT_TRUE(allowed(QpState::error));
  EXPECT_FALSE(allowed(QpState::init));
  EXPECT_EQ(pair.a.transport->create_qp(QpType::rc, qp.number, qp), nullptr);
}

TEST(States, EventsOfEstablishmentAndOfASharedQueue) {
  CardPair pair;
  const auto [requester, responder] = pair.connect();
  QpAttributes attributes = responder.qp->attributes();
  attributes.shared_receive = true;
  responder.change(QpState::reset);
  bring_up(responder, attributes, QpState::rtr);
  responder.post({write});
  responder.post_receive({});
  pair.run(requester, {write});
  pair.run(requester, {write});
  EXPECT_THAT(responder.sent, IsEmpty());

  responder.change(QpState::error);
  responder.change(QpState::error);
  EXPECT_THAT(responder.events, ElementsAre(QpEvent::established, QpEvent::last_wqe_reached));
  EXPECT_THAT(responder.received, IsEmpty());
}

TEST(States, SqdFinishesWhatHasBegunAndHoldsTheRest) {
  CardPair pair;
  FakeQp& requester = pair.connect().requester;
  const Request request{
      write, {pair.a.add_region(Bytes(1 << 20)).all()}, pair.b.add_region(Bytes(1 << 20)).all()};
  requester.post(request);
  requester.post(request);
  pair.run_for(2us);
  requester.change(QpState::sqd, [](QpAttributes& qp) { qp.notify_drained = true; });
  EXPECT_TRUE(requester.qp->draining());
  pair.settle();
  EXPECT_FALSE(requester.qp->draining());
  EXPECT_THAT(requester.events, ElementsAre(QpEvent::send_drained));
  EXPECT_EQ(requester.sent.size(), 1);

  requester.change(QpState::rts);
  pair.settle();
  EXPECT_THAT(requester.send_statuses(), ElementsAre(success, success));
}

TEST(Unreliable, ALossDropsItsMessageAndNoOther) {
  CardPair pair{"drop=0.1"};
  const auto [requester, responder] = pair.connect(usual_attributes(), QpType::uc);
  std::vector<const Region*> inboxes;
  for (uint32_t i = 0; i < 100; ++i) {
    inboxes.push_back(&pair.b.add_region(Bytes(3000)));
    responder.post_receive({{inboxes.back()->all()}});
    requester.post({send_immediate, {pair.a.add_region(pattern(3000, i)).all()}, {}, {}, i});
  }
  pair.settle();
  EXPECT_EQ(requester.send_statuses(), std::vector(100, success));
  EXPECT_NEAR(responder.received.size(), 73, 15);
  EXPECT_EQ(pair.b.counters().rdma_sent.packets, 0);
  for (size_t i = 0; i < responder.received.size(); ++i) {
    EXPECT_EQ(responder.received[i].cookie, i);
    EXPECT_TRUE(inboxes[i]->bytes == pattern(3000, responder.received[i].immediate));
  }
}

TEST(Unreliable, TheResponderOutlivesWhatItMustDrop) {
  CardPair pair;
  const auto [requester, responder] = pair.connect(usual_attributes(), QpType::uc);
  const Region& source = pair.a.add_region(pattern(3000, 1));
  const Region& target = pair.b.add_region(Bytes(3000));
  pair.run(requester, {send, {source.all()}});
  pair.run(requester, {write, {source.all()}, target.at(1, 0)});
  responder.post_receive({});
  pair.run(requester, {send, {source.all()}});
  EXPECT_TRUE(target.bytes == Bytes(3000));

  responder.post_receive({});
  pair.run(requester, {write_immediate, {source.all()}, target.all()});
  EXPECT_THAT(responder.receive_statuses(), ElementsAre(local_length, success));
  EXPECT_TRUE(target.bytes == source.bytes);
}

Request datagram(const Path& path, uint32_t qp, uint32_t qkey, Bytes payload = {}) {
  return {.inline_data = std::move(payload), .remote_qp = qp, .qkey = qkey, .path = path};
}

TEST(Datagram, ArrivesBehindItsNetworkHeader) {
  struct Case {
    const char* keys;
    uint8_t index;
    Network network;
    size_t source_offset;
    size_t source_size;
  };
  for (const Case& test :
       {Case{"", ipv4_index, Network::ipv4, 32, 4}, Case{"", vlan_index, Network::ipv4, 32, 4},
        Case{"", ipv6_index, Network::ipv6, 8, 16},
        Case{"", roce_v1_index, Network::roce_v1, 8, 16},
        Case{"link=ib", 0, Network::infiniband_global, 8, 16},
        Case{"link=ib", 0, Network::infiniband, 0, 0}}) {
    CardPair pair{test.keys};
    const auto [sender, receiver] = pair.connect(usual_attributes(), QpType::ud);
    const Region& inbox = pair.b.add_region(Bytes(40 + 1024));
    receiver.post_receive({{inbox.all()}});
    Path path = pair.a.path_to(pair.b, test.index);
    path.global = test.network == Network::infiniband_global;
    path.service_level = 3;
    EXPECT_EQ(pair.run(sender, datagram(path, receiver.number, 0x1234, pattern(1024, 1))), success);

    const ReceiveCompletion& completion = receiver.received.at(0);
    const bool infiniband = pair.a.port->link_layer() == LinkLayer::infiniband;
    EXPECT_EQ(completion.length, 40 + 1024);
    EXPECT_EQ(completion.source.qp, sender.number);
    EXPECT_EQ(completion.source.network, test.network);
    EXPECT_EQ(completion.source.lid, infiniband ? 1 : 0);
    EXPECT_EQ(completion.source.mac, infiniband ? wire::Mac{} : pair.a.port->mac());
    EXPECT_EQ(completion.source.vlan, pair.b.port->address(test.index)->vlan);
    EXPECT_EQ(completion.source.service_level, infiniband || test.index == vlan_index ? 3 : 0);
    EXPECT_TRUE(Bytes(inbox.bytes.begin() + 40, inbox.bytes.end()) == pattern(1024, 1));
    EXPECT_TRUE(std::ranges::equal(
        std::span{inbox.bytes}.subspan(test.source_offset, test.source_size),
        std::as_bytes(std::span{pair.a.port->address(test.index)->gid}).last(test.source_size)));
  }
}

TEST(Datagram, KeysAndLengthsAreChecked) {
  CardPair pair;
  const auto [sender, receiver] = pair.connect(usual_attributes(), QpType::ud);
  const Path path = pair.a.path_to(pair.b);
  const Region& inbox = pair.b.add_region(Bytes(48));
  pair.run(sender, datagram(path, receiver.number, 0x1234));
  EXPECT_EQ(pair.b.counters().out_of_buffer, 1);

  receiver.post_receive({{inbox.all()}});
  receiver.post_receive({{inbox.all()}});
  pair.run(sender, datagram(path, receiver.number, 0x1235));
  EXPECT_EQ(pair.b.counters().bad_qkey, 1);
  pair.run(sender, datagram(path, receiver.number, 0x1234, Bytes(9)));
  pair.run(sender, datagram(path, receiver.number, 0x80000000, Bytes(8)));
  EXPECT_THAT(receiver.receive_statuses(), ElementsAre(local_length, success));
}

TEST(Datagram, ASendErrorStopsOnlyTheSendQueue) {
  CardPair pair;
  const auto [first, second] = pair.connect(usual_attributes(), QpType::ud);
  const Request good = datagram(pair.a.path_to(pair.b), second.number, 0x1234);
  first.post_receive({{pair.a.add_region(Bytes(40)).all()}});
  first.post({write});
  EXPECT_EQ(pair.run(first, good), flushed);
  EXPECT_EQ(first.qp->state(), QpState::sqe);

  second.post(datagram(pair.b.path_to(pair.a), first.number, 0x1234));
  pair.settle();
  EXPECT_THAT(first.receive_statuses(), ElementsAre(success));
  first.change(QpState::rts);
  EXPECT_EQ(pair.run(first, good), success);
}

TEST(Datagram, ManagementQpsAreZeroAndOneOnTheWire) {
  CardPair pair{"link=ib"};
  for (const uint32_t number : {0, 1}) {
    const QpType type = number == 0 ? QpType::smi : QpType::gsi;
    const auto [sender, receiver] = pair.connect(usual_attributes(), type);
    EXPECT_EQ(pair.a.add_qp(type).qp, nullptr);
    receiver.post_receive({{pair.b.add_region(Bytes(40 + 256)).all()}});
    const Path path{.lid = number == 0 ? wire::permissive_lid : pair.b.port->lid()};
    pair.run(sender, datagram(path, receiver.number, wire::gsi_qkey));
    EXPECT_THAT(receiver.received, IsEmpty());
    pair.run(sender, datagram(path, number, wire::gsi_qkey, Bytes(256)));
    EXPECT_EQ(receiver.received.at(0).source.qp, number);
  }
}

}  // namespace
}  // namespace rdmadev::emu::test
