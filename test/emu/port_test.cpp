// The port and its links, and a card faced with packets that the test makes itself.
#include <gmock/gmock.h>
#include <poll.h>
#include <rte_dev.h>
#include <rte_ethdev.h>
#include <sys/socket.h>
#include <unistd.h>

#include <random>
#include <thread>

#include "lib/wire/packet_builder.hpp"
#include "lib/wire/parse.hpp"
#include "test/emu/fake_family.hpp"
#include "test/support/result.hpp"

namespace rdmadev::emu::test {
namespace {

using namespace std::chrono_literals;
using rdmadev::test::fails_with;
using rdmadev::test::must;
using testing::ElementsAre;
using testing::IsEmpty;
using wire::Operation;
namespace syndrome = wire::syndrome;

Result<std::unique_ptr<Port>> open_port(const std::string& keys) {
  DeviceArgs args = must(DeviceArgs::parse("emu," + keys));
  return Port::open(args);
}

struct SocketPair {
  explicit SocketPair(int type) { socketpair(AF_UNIX, type, 0, ends.data()); }
  ~SocketPair() { std::ranges::for_each(ends, close); }

  std::array<int, 2> ends{};
};

// Two cards on the links that the keys name.
struct Linked : Simulation {
  Linked(const std::string& keys_a, const std::string& keys_b) : a(1, keys_a), b(2, keys_b) {
    cards_ = {&a, &b};
  }

  void expect_transfer(FakeCard& far, uint32_t mtu) {
    FakeQp& requester = a.add_qp();
    FakeQp& responder = far.add_qp();
    QpAttributes attributes = usual_attributes();
    attributes.mtu = mtu;
    join(a, requester, far, responder, attributes);
    const Region& source = a.add_region(pattern(8 << 20, 1));
    const Region& target = far.add_region(Bytes(8 << 20));
    const Region& copy = a.add_region(Bytes(8 << 20));
    requester.post({SendOpcode::write, {source.all()}, target.all()});
    requester.post({SendOpcode::read, {copy.all()}, target.all()});
    run_until([&] { return requester.sent.size() == 2; });
    EXPECT_TRUE(copy.bytes == source.bytes);
    // A full link holds the sender back, and loses nothing.
    EXPECT_EQ(
        far.counters().out_of_sequence + a.counters().implied_naks + a.counters().ack_timeouts, 0);
  }

  FakeCard a;
  FakeCard b;
};

TEST(Port, RefusesBadKeys) {
  const SocketPair stream{SOCK_STREAM};
  EXPECT_TRUE(fails_with(open_port("mac=01:00:00:00:00:01"), EINVAL, "unicast"));
  EXPECT_TRUE(fails_with(open_port("mac=02:00"), EINVAL, "mac=02:00 "));
  EXPECT_TRUE(fails_with(open_port("lid=49152"), EINVAL, "lid="));
  EXPECT_TRUE(fails_with(open_port("drop=2"), EINVAL, "probability"));
  EXPECT_TRUE(fails_with(open_port("cable=x,fd=3"), EINVAL, "only one"));
  EXPECT_TRUE(fails_with(open_port("fd=9999"), EBADF, "open socket"));
  EXPECT_TRUE(fails_with(open_port(fmt::format("fd={}", stream.ends[0])), EINVAL, "datagram"));
  EXPECT_TRUE(fails_with(open_port("port=net_nonesuch0"), ENODEV, "net_nonesuch0"));
  EXPECT_TRUE(fails_with(open_port("capture=/nonesuch/x.pcap"), ENOENT, "/nonesuch/x.pcap"));
}

TEST(Port, ACableHasTwoEndsAndShowsWhetherBothArePlugged) {
  FakeCard card{1, "cable=c"};
  std::vector<bool> changes;
  card.port->on_link_change([&](bool up) { changes.push_back(up); });
  EXPECT_FALSE(card.port->link_up());
  auto other = must(open_port("cable=c"));
  EXPECT_EQ(other->lid(), 2);
  EXPECT_TRUE(fails_with(open_port("cable=c"), EBUSY, "two devices"));
  card.transport->step(Time{1s});
  other.reset();
  card.transport->step(Time{2s});
  EXPECT_THAT(changes, ElementsAre(true, false));
}

TEST(Port, LoopsBackWithNoLinkAndThenSleeps) {
  for (const char* keys : {"", "link=ib"}) {
    Linked cards{keys, keys};
    EXPECT_TRUE(cards.a.port->link_up());
    cards.expect_transfer(cards.a, 4096);
    cards.run_for(1s);
    EXPECT_EQ(cards.a.transport->next_deadline(), never);
  }
}

TEST(Port, CarriesTrafficOverASocket) {
  for (const int type : {SOCK_DGRAM, SOCK_SEQPACKET}) {
    const SocketPair sockets{type};
    Linked cards{fmt::format("fd={}", sockets.ends[0]), fmt::format("fd={}", sockets.ends[1])};
    cards.expect_transfer(cards.b, 4096);

    pollfd input{.fd = cards.b.port->wake_descriptor(), .events = POLLIN};
    EXPECT_EQ(poll(&input, 1, 0), 0);
    EXPECT_TRUE(cards.a.port->send_raw(Bytes(60)));
    cards.a.transport->step(cards.now);
    EXPECT_EQ(poll(&input, 1, 0), 1);
  }
}

TEST(Port, ASocketThatHangsUpTakesTheLinkDown) {
  auto sockets = std::make_unique<SocketPair>(SOCK_SEQPACKET);
  const FakeCard card{1, fmt::format("fd={}", sockets->ends[0])};
  sockets.reset();
  EXPECT_TRUE(card.port->send_raw(Bytes(60)));
  card.transport->step(Time{1s});
  EXPECT_FALSE(card.port->link_up());
  EXPECT_EQ(card.port->wake_descriptor(), -1);
}

TEST(Port, CarriesTrafficOverMemif) {
  for (const uint32_t mtu : {256, 4096}) {
    const auto end = [&](int index, const char* role) {
      return fmt::format("port=[net_memif{},role={},socket=rdmadev-test-{}]", index, role,
                         getpid());
    };
    Linked cards{end(0, "server"), end(1, "client")};
    for (int i = 0; i < 10000 && !(cards.a.port->link_up() && cards.b.port->link_up()); ++i) {
      std::this_thread::sleep_for(1ms);
      cards.settle();
    }
    cards.expect_transfer(cards.b, mtu);
  }
}

TEST(Port, APortThatCannotComeUpLeavesNothingBehind) {
  DeviceArgs args = must(DeviceArgs::parse("emu,port=net_ring7"));
  EXPECT_TRUE(fails_with(Port::open(args, {17, 17}), EINVAL, "engines=16 at most"));
  uint16_t port = 0;
  EXPECT_EQ(rte_eth_dev_get_port_by_name("net_ring7", &port), -ENODEV);
  EXPECT_TRUE(open_port("port=net_ring7"));
}

TEST(Port, BorrowsAnEthdevThatExists) {
  ASSERT_EQ(rte_dev_probe("net_ring0"), 0);
  for (int round = 0; round < 2; ++round) {
    Linked cards{"port=net_ring0", ""};
    EXPECT_TRUE(fails_with(open_port("port=net_ring0"), EBUSY, "in use"));
    Bytes echoed;
    cards.a.port->on_raw_frame([&](auto frame) { echoed.assign(frame.begin(), frame.end()); });
    EXPECT_TRUE(cards.a.port->send_raw(pattern(9000, round)));
    cards.settle();
    EXPECT_TRUE(echoed == pattern(9000, round));
  }
}

TEST(Port, DropsFramesPastItsMtuAndWhileDisabled) {
  CardPair pair;
  const auto passes = [&](size_t size) {
    const uint64_t before = pair.b.counters().raw_received.packets;
    EXPECT_TRUE(pair.a.port->send_raw(Bytes(size)));
    pair.settle();
    return pair.b.counters().raw_received.packets != before;
  };
  for (FakeCard* card : {&pair.a, &pair.b}) {
    card->port->set_mtu(1000);
    EXPECT_TRUE(passes(1018));
    EXPECT_FALSE(passes(1019));
    EXPECT_EQ(pair.run(pair.connect().requester, {.inline_data = Bytes(1024)}),
              Status::retry_exceeded);
    EXPECT_EQ(card->counters().oversized, 1 + 8);
    card->port->set_mtu(Port::max_mtu);

    card->port->set_enabled(false);
    EXPECT_FALSE(passes(60));
    card->port->set_enabled(true);
  }
}

// The test plays the peer of one RC QP, over a socket.
class Peer : public testing::Test, public Simulation {
 protected:
  struct Answer {
    Operation operation;
    uint32_t psn;
    uint8_t syndrome;

    bool operator==(const Answer&) const = default;
  };

  Peer() {
    cards_ = {&card_};
    QpAttributes attributes = usual_attributes();
    attributes.path = {.gid = addressing_.source.gid, .mac = addressing_.source.mac};
    attributes.remote_qp = 99;
    attributes.receive_psn = attributes.send_psn = 100;
    bring_up(qp_, attributes);
  }

  template <class... Headers>
  Bytes make(Operation operation, uint32_t psn, size_t size, const Headers&... headers) {
    Bytes frame(5000);
    const wire::Envelope envelope{addressing_};
    wire::PacketBuilder packet{frame.data(),
                               envelope,
                               {opcode_of(service_, operation), pkey_, qp_.number, psn, true},
                               size};
    (packet.add(headers), ...);
    std::ranges::copy(pattern(size, psn), packet.payload().begin());
    frame.resize(packet.finish());
    return frame;
  }

  wire::Reth reth(uint32_t length, uint64_t offset = 0) const {
    return {region_.start + offset, region_.key, length};
  }
  static Answer ack(uint32_t psn, uint8_t code = syndrome::ack) {
    return {Operation::acknowledge, psn, code};
  }

  // Delivers the frames as one burst.
  std::vector<Answer> exchange(const std::vector<Bytes>& frames) {
    for (const Bytes& frame : frames) {
      ::send(sockets_.ends[1], frame.data(), frame.size(), 0);
    }
    run_for(20us);
    std::vector<Answer> answers;
    Bytes frame(5000);
    for (ssize_t size; (size = recv(sockets_.ends[1], frame.data(), 5000, MSG_DONTWAIT)) > 0;) {
      wire::Packet packet{};
      EXPECT_EQ(parse_ethernet(std::span{frame}.first(size), packet), wire::Parsed::packet);
      const bool has_aeth = packet.traits.is_response() && packet.traits.header_size > 12;
      answers.push_back({wire::operation_of(packet.opcode()), packet.psn(),
                         has_aeth ? packet.syndrome() : uint8_t{0}});
    }
    return answers;
  }

  void restart() {
    QpAttributes attributes = qp_.qp->attributes();
    attributes.receive_psn = attributes.send_psn = 100;
    qp_.change(QpState::reset);
    bring_up(qp_, attributes);
  }

  SocketPair sockets_{SOCK_SEQPACKET};
  FakeCard card_{1, fmt::format("fd={}", sockets_.ends[0])};
  Region& region_ = card_.add_region(Bytes(4096));
  FakeQp& qp_ = card_.add_qp();
  wire::Service service_ = wire::Service::rc;
  uint16_t pkey_ = 0xffff;
  wire::Addressing addressing_{.source = {wire::gid_of({192, 0, 2, 9}), {2, 0, 0, 0, 0, 9}},
                               .destination = {card_.port->address(0)->gid, card_.port->mac()}};
};

TEST_F(Peer, OneNakForAGapAndAnAckForADuplicate) {
  const auto write = [&](uint32_t psn) { return make(Operation::write_only, psn, 8, reth(8)); };
  EXPECT_THAT(exchange({write(100), write(102)}), ElementsAre(ack(101, syndrome::sequence_error)));
  EXPECT_THAT(exchange({write(103)}), IsEmpty());
  EXPECT_THAT(exchange({write(101), write(102)}), ElementsAre(ack(102)));
  EXPECT_THAT(exchange({write(100)}), ElementsAre(ack(102)));
  EXPECT_EQ(Bytes(region_.bytes.begin(), region_.bytes.begin() + 8), pattern(8, 102));
  EXPECT_THAT(exchange({write(104), write(103)}), ElementsAre(ack(104, syndrome::sequence_error)));
}

TEST_F(Peer, ADuplicateReadResumesAndADuplicateAtomicIsNotRepeated) {
  using enum Operation;
  EXPECT_THAT(exchange({make(read_request, 100, 0, reth(3000))}),
              ElementsAre(Answer{read_response_first, 100, syndrome::ack},
                          Answer{read_response_middle, 101, 0},
                          Answer{read_response_last, 102, syndrome::ack}));
  const Bytes add =
      make(fetch_add, 103, 0, reth(0).address, reth(0).key, wire::AtomicOperands{1, 0});
  for (int i = 0; i < 2; ++i) {
    EXPECT_THAT(exchange({add}), ElementsAre(Answer{atomic_acknowledge, 103, syndrome::ack}));
  }
  EXPECT_EQ(load<uint64_t>(region_.bytes.data()), 1);
  EXPECT_THAT(exchange({make(read_request, 102, 0, reth(952, 2048))}),
              ElementsAre(Answer{read_response_only, 102, syndrome::ack}));

  // One that asks for more than the original did, or whose key is gone, gets nothing.
  EXPECT_THAT(exchange({make(read_request, 102, 0, reth(2000))}), IsEmpty());
  card_.invalidate(region_.key);
  EXPECT_THAT(exchange({make(read_request, 100, 0, reth(3000))}), IsEmpty());
  EXPECT_EQ(qp_.qp->state(), QpState::rts);
}

TEST_F(Peer, ABrokenSequenceOrLengthIsAnInvalidRequest) {
  using enum Operation;
  const Bytes first = make(write_first, 100, 1024, reth(2000));
  const std::vector<std::vector<Bytes>> cases = {
      {make(write_middle, 100, 1024)},
      {make(send_last, 100, 8)},
      {make(static_cast<Operation>(0x1f), 100, 0)},
      {make(write_only, 100, 8, reth(9))},
      {make(write_only, 100, 8, reth(7))},
      {make(write_only, 100, 1028, reth(1028))},
      {make(write_first, 100, 512, reth(2000))},
      {make(write_first, 100, 1024, reth(1024))},
      {make(read_request, 100, 4, reth(8))},
      {make(read_request, 100, 0, reth(0x80000001))},
      {first, make(send_last, 101, 976)},
      {first, make(write_only, 101, 8, reth(8))},
      {first, make(write_middle, 101, 1024)},
      {first, make(write_last, 101, 975)},
  };
  for (const auto& frames : cases) {
    restart();
    EXPECT_THAT(exchange(frames), ElementsAre(ack(99 + frames.size(), syndrome::invalid_request)));
    EXPECT_EQ(qp_.qp->state(), QpState::error);
  }
}

TEST_F(Peer, AnAckPastMissingDataIsAnImpliedNak) {
  using enum Operation;
  const Be32 aeth{uint32_t{syndrome::ack} << 24};
  qp_.post({SendOpcode::read, {region_.at(0, 2000)}});
  qp_.post({SendOpcode::write});
  EXPECT_EQ(exchange({}).size(), 2);
  EXPECT_THAT(exchange({make(acknowledge, 103, 0, aeth)}), IsEmpty());
  EXPECT_THAT(
      exchange({make(read_response_first, 100, 1024, aeth), make(acknowledge, 102, 0, aeth)}),
      ElementsAre(Answer{read_request, 101, 0}, Answer{write_only, 102, 0}));
  EXPECT_THAT(qp_.sent, IsEmpty());
  exchange({make(read_response_only, 101, 976, aeth), make(acknowledge, 102, 0, aeth)});
  EXPECT_THAT(qp_.send_statuses(), ElementsAre(Status::success, Status::success));
}

TEST_F(Peer, AResponseOfTheWrongKindOrSizeIsBad) {
  using enum Operation;
  const Be32 aeth{0};
  const std::pair<SendOpcode, Bytes> cases[] = {
      {SendOpcode::read, make(read_response_only, 100, 12, aeth)},
      {SendOpcode::read, make(read_response_first, 100, 8, aeth)},
      {SendOpcode::read, make(atomic_acknowledge, 100, 0, aeth, Be64{1})},
      {SendOpcode::fetch_add, make(read_response_only, 100, 8, aeth)},
      {SendOpcode::write, make(read_response_only, 100, 8, aeth)}};
  for (const auto& [opcode, response] : cases) {
    restart();
    qp_.post({opcode, {region_.at(0, 8)}});
    exchange({});
    exchange({response});
    EXPECT_EQ(qp_.sent.back().status, Status::bad_response);
  }
  EXPECT_TRUE(region_.bytes == Bytes(4096));
}

TEST_F(Peer, PacketsThatAreNotItsOwnAreDroppedAndCounted) {
  const auto counted = [&](uint64_t PortCounters::* counter, const auto& spoil) {
    const wire::Addressing usual = addressing_;
    const uint64_t before = card_.counters().*counter;
    spoil();
    EXPECT_THAT(exchange({make(Operation::write_only, 100, 8, reth(8))}), IsEmpty());
    addressing_ = usual;
    service_ = wire::Service::rc;
    return card_.counters().*counter == before + 1;
  };
  EXPECT_TRUE(counted(&PortCounters::not_from_peer, [&] { ++addressing_.source.gid[15]; }));
  EXPECT_TRUE(counted(&PortCounters::not_for_port, [&] { ++addressing_.destination.gid[15]; }));
  EXPECT_TRUE(counted(&PortCounters::not_for_port, [&] { ++addressing_.destination.mac[5]; }));
  EXPECT_TRUE(counted(&PortCounters::not_for_port, [&] { addressing_.vlan = 5; }));
  EXPECT_TRUE(counted(&PortCounters::no_qp, [&] { service_ = wire::Service::uc; }));
  EXPECT_TRUE(counted(&PortCounters::bad_pkey, [&] { pkey_ = 0x8001; }));
  EXPECT_TRUE(counted(&PortCounters::not_for_port, [&] { card_.port->set_address(0, {}); }));
  EXPECT_TRUE(region_.bytes == Bytes(4096));
}

TEST_F(Peer, ADamagedPacketIsNeverCarriedOut) {
  const Bytes good = make(Operation::write_only, 100, 7, reth(7));
  constexpr size_t source_mac = 6, udp_checksum = 40, congestion_bits = 46;
  for (size_t at = 0; at < good.size(); ++at) {
    EXPECT_THAT(exchange({Bytes(good.begin(), good.begin() + at)}), IsEmpty());
    Bytes damaged = good;
    damaged[at] ^= std::byte{4};
    const bool unprotected = at - source_mac < 6 || at - udp_checksum < 2 || at == congestion_bits;
    EXPECT_EQ(exchange({damaged}).size(), unprotected) << at;
  }
}

// The fake family throws if the transport reaches outside a region.
TEST_F(Peer, SurvivesRandomPackets) {
  std::mt19937 random{1};
  const auto pick = [&](std::initializer_list<uint32_t> values) {
    return values.begin()[random() % values.size()];
  };
  size_t receives = 0;
  for (int round = 0; round < 3000; ++round) {
    restart();
    for (int i = 0; i < 3; ++i, ++receives) {
      qp_.post({static_cast<SendOpcode>(random() % 8), {region_.at(0, pick({8, 3000}))}});
      qp_.post_receive({{region_.at(0, pick({8, 3000}))}});
    }
    const size_t completed = qp_.sent.size();
    for (int i = 0; i < 6; ++i) {
      const auto operation = static_cast<Operation>(random() % 24);
      const uint32_t size = pick({0, 0, 8, 952, 1024});
      const uint32_t psn = 99 + pick({0, 1, 1, 1, 2, 3, 4, 5});
      exchange({wire::opcode_traits[to_underlying(operation)].is_response()
                    ? make(operation, psn, size, Be32{pick({0, 0, 0x21, 0x60, 0x62, 0x7f}) << 24})
                    : make(operation, psn, size, reth(pick({size, 3000, ~0U}), pick({0, 4090})))});
    }
    qp_.change(QpState::error);
    ASSERT_EQ(qp_.sent.size(), completed + 3);
    ASSERT_EQ(qp_.received.size(), receives);
  }
}

}  // namespace
}  // namespace rdmadev::emu::test
