// RC and XRC between two cards: what arrives, in what order, and through which faults.
#include <gmock/gmock.h>

#include <random>

#include "lib/base/endian.hpp"
#include "test/emu/fake_family.hpp"

namespace rdmadev::emu::test {
namespace {

using namespace std::chrono_literals;
using testing::Each;
using testing::ElementsAre;
using enum SendOpcode;

void expect_transfers(CardPair& pair, Connection connection, uint32_t size) {
  SCOPED_TRACE(size);
  const Region& source = pair.a.add_region(pattern(size, size));
  const Region& written = pair.b.add_region(Bytes(size));
  const Region& received = pair.b.add_region(Bytes(size));
  const Region& read_back = pair.a.add_region(Bytes(size));
  connection.responder.post_receive({{received.all()}});

  ASSERT_EQ(pair.run(connection.requester, {write, {source.all()}, written.all()}),
            Status::success);
  ASSERT_EQ(pair.run(connection.requester, {send, {source.all()}}), Status::success);
  ASSERT_EQ(pair.run(connection.requester, {read, {read_back.all()}, received.all()}),
            Status::success);

  EXPECT_TRUE(written.bytes == source.bytes);
  EXPECT_TRUE(read_back.bytes == source.bytes);
  EXPECT_EQ(connection.responder.received.back().length, size);
  EXPECT_EQ(connection.requester.sent.back().length, size);
}

TEST(Reliable, EverySizeAroundEveryMtuOnEveryNetwork) {
  const std::vector<std::pair<std::string, Path>> networks = {{"", {.source_index = ipv4_index}},
                                                              {"", {.source_index = ipv6_index}},
                                                              {"", {.source_index = vlan_index}},
                                                              {"link=ib", {}},
                                                              {"link=ib", {.global = true}}};
  for (const auto& [keys, path] : networks) {
    for (uint32_t mtu = 256; mtu <= 4096; mtu *= 2) {
      CardPair pair{keys};
      QpAttributes attributes = usual_attributes();
      attributes.mtu = mtu;
      attributes.path = path;
      const Connection connection = pair.connect(attributes);
      uint64_t data_packets = 0;
      for (const uint32_t size : {0U, 1U, 2U, 3U, 4U, 7U, 8U, 9U, mtu - 1, mtu, mtu + 1,
                                  2 * mtu - 1, 2 * mtu, 2 * mtu + 1, 300 * mtu + 5}) {
        expect_transfers(pair, connection, size);
        data_packets += std::max(1U, (size + mtu - 1) / mtu);
      }
      EXPECT_EQ(pair.a.counters().rdma_sent.packets, 2 * data_packets + 15);
      EXPECT_EQ(connection.requester.qp->attributes().send_psn, 3 * data_packets - 3);
      EXPECT_EQ(connection.responder.qp->attributes().receive_psn, 3 * data_packets - 3);
    }
  }
}

TEST(Reliable, GathersAndScattersAcrossSegments) {
  CardPair pair;
  const auto [requester, responder] = pair.connect();
  const Bytes message = pattern(3000, 1);
  const Region& source = pair.a.add_region(message);
  const Region& head = pair.b.add_region(Bytes(1500));
  const Region& tail = pair.b.add_region(Bytes(1600));
  responder.post_receive({{head.at(0, 1), {}, head.at(1, 1499), tail.all()}});

  EXPECT_EQ(pair.run(requester, {.local = {source.at(1030, 1), {}, source.at(1031, 1969)},
                                 .inline_data = {message.begin(), message.begin() + 1030}}),
            Status::success);

  Bytes arrived = head.bytes;
  arrived.insert(arrived.end(), tail.bytes.begin(), tail.bytes.end());
  Bytes expected = message;
  expected.resize(3100);
  EXPECT_TRUE(arrived == expected);
}

TEST(Reliable, DeliversImmediateDataAndSolicitation) {
  CardPair pair;
  const auto [requester, responder] = pair.connect();
  const Region& source = pair.a.add_region(pattern(2500, 1));
  const Region& target = pair.b.add_region(Bytes(2500));
  for (const uint32_t size : {0, 10, 2500}) {
    for (const SendOpcode opcode : {send_immediate, write_immediate}) {
      responder.post_receive(opcode == send_immediate ? Receive{{target.all()}} : Receive{});
      pair.run(requester, {opcode,
                           {source.at(0, size)},
                           target.all(),
                           {},
                           size + 0x01020304,
                           0,
                           0,
                           Fence::none,
                           true,
                           size == 10});
      const ReceiveCompletion& completion = responder.received.back();
      EXPECT_EQ(completion.opcode, opcode == send_immediate ? ReceiveOpcode::send_immediate
                                                            : ReceiveOpcode::write_immediate);
      EXPECT_EQ(completion.immediate, size + 0x01020304);
      EXPECT_EQ(completion.length, size);
      EXPECT_EQ(completion.solicited, size == 10);
    }
  }
  EXPECT_THAT(responder.receive_statuses(), Each(Status::success));
}

TEST(Reliable, AShortSendCanGoToItsCompletion) {
  CardPair pair;
  const auto [requester, responder] = pair.connect();
  const Region& target = pair.b.add_region(Bytes(33));
  responder.post_receive({.segments = {target.all()}, .inline_limit = 32});
  responder.post_receive({.segments = {target.all()}, .inline_limit = 32});

  pair.run(requester, {.inline_data = pattern(32, 1)});
  EXPECT_EQ(responder.last_inline_data, pattern(32, 1));
  EXPECT_EQ(target.bytes, Bytes(33));
  pair.run(requester, {.inline_data = pattern(33, 1)});
  EXPECT_EQ(responder.last_inline_data, Bytes{});
  EXPECT_EQ(target.bytes, pattern(33, 1));
}

TEST(Reliable, SignalsSelectivelyAndCoalescesAcks) {
  CardPair pair;
  const auto [requester, responder] = pair.connect();
  const Region& target = pair.b.add_region(Bytes(8));
  for (uint32_t i = 1; i <= 64; ++i) {
    requester.post({.opcode = write,
                    .remote = target.all(),
                    .inline_data = pattern(8, i),
                    .signalled = i % 32 == 0});
  }
  pair.settle();
  ASSERT_EQ(requester.sent.size(), 2);
  EXPECT_EQ(requester.sent[0].cookie, 31);
  EXPECT_EQ(requester.sent[1].cookie, 63);
  EXPECT_EQ(target.bytes, pattern(8, 64));
  EXPECT_EQ(pair.b.counters().rdma_sent.packets, 2);
}

TEST(Reliable, Atomics) {
  CardPair pair;
  const auto [requester, responder] = pair.connect();
  Region& word = pair.b.add_region(Bytes(8));
  const Region& result = pair.a.add_region(Bytes(8));
  const auto apply = [&, &qp = requester](SendOpcode opcode, uint64_t operand, uint64_t compare) {
    EXPECT_EQ(pair.run(qp, {opcode, {result.all()}, word.all(), {}, 0, operand, compare}),
              Status::success);
    return std::pair{load<uint64_t>(result.bytes.data()), load<uint64_t>(word.bytes.data())};
  };
  using Values = std::pair<uint64_t, uint64_t>;
  EXPECT_EQ(apply(fetch_add, 0x1ffffffff, 0), Values(0, 0x1ffffffff));
  EXPECT_EQ(apply(fetch_add, 1, 0), Values(0x1ffffffff, 0x200000000));
  EXPECT_EQ(apply(compare_swap, 5, 4), Values(0x200000000, 0x200000000));
  EXPECT_EQ(apply(compare_swap, 5, 0x200000000), Values(0x200000000, 5));
  requester.change(QpState::rts, [](QpAttributes& qp) { qp.big_endian_atomic_result = true; });
  EXPECT_EQ(apply(fetch_add, 1, 0), Values(uint64_t{5} << 56, 6));
}

TEST(Reliable, MaskedAtomics) {
  CardPair pair;
  const auto [requester, responder] = pair.connect();
  Region& word = pair.b.add_region(Bytes(8));
  const Region& result = pair.a.add_region(Bytes(8));
  const auto apply = [&, &qp = requester](uint64_t original, Request request) {
    store(word.bytes.data(), original);
    request.local = {result.all()};
    request.remote = word.all();
    EXPECT_EQ(pair.run(qp, request), Status::success);
    EXPECT_EQ(load<uint64_t>(result.bytes.data()), original);
    return load<uint64_t>(word.bytes.data());
  };
  const Request swap{.opcode = masked_compare_swap,
                     .swap_or_add = 0xaaaa,
                     .compare = 0x99'34,
                     .swap_mask = 0x0ff0,
                     .compare_mask = 0xff};
  EXPECT_EQ(apply(0x1234, swap), 0x1aa4);
  EXPECT_EQ(apply(0x1235, swap), 0x1235);
  // Fields of 8, 8 and 48 bits, of which the first two overflow.
  const Request add{.opcode = masked_fetch_add, .swap_or_add = 0x01'81'02, .compare_mask = 0x8080};
  EXPECT_EQ(apply(0xff'80'ff, add), 0x100'01'01);
}

TEST(Reliable, AFenceWaitsForReadData) {
  for (const Fence fence : {Fence::none, Fence::reads_and_atomics, Fence::everything}) {
    CardPair pair;
    const auto [requester, responder] = pair.connect();
    const Region& origin = pair.b.add_region(pattern(100, 1));
    const Region& relay = pair.a.add_region(Bytes(100));
    const Region& target = pair.b.add_region(Bytes(100));
    requester.post({read, {relay.all()}, origin.all()});
    pair.run(requester,
             {.opcode = write, .local = {relay.all()}, .remote = target.all(), .fence = fence});
    EXPECT_EQ(target.bytes == origin.bytes, fence != Fence::none);
  }
}

TEST(Reliable, ALocalRequestRunsOnceAndWaitsOnlyWhenFenced) {
  for (const Fence fence : {Fence::none, Fence::everything}) {
    CardPair pair;
    const Connection connection = pair.connect();
    std::vector<size_t> completions_seen;
    connection.requester.post({});
    connection.requester.post({.opcode = local, .fence = fence, .action = [&] {
                                 completions_seen.push_back(connection.requester.sent.size());
                                 return Status::success;
                               }});
    pair.settle();
    EXPECT_GT(pair.a.counters().rnr_naks_received, 1);
    connection.responder.post_receive({});
    pair.settle();
    EXPECT_THAT(completions_seen, ElementsAre(fence == Fence::none ? 0 : 1));
    EXPECT_EQ(connection.requester.sent.size(), 2);
  }
}

TEST(Reliable, SendWithInvalidate) {
  CardPair pair;
  const auto [requester, responder] = pair.connect();
  const Region& source = pair.a.add_region(pattern(2000, 1));
  const Region& inbox = pair.b.add_region(Bytes(2000));
  for (const uint32_t size : {0, 2000}) {
    Region& window = pair.b.add_region(Bytes(8));
    window.remote_invalidate = true;
    responder.post_receive({{inbox.all()}});
    pair.run(requester, {send_invalidate, {source.at(0, size)}, {}, {}, window.key});
    EXPECT_EQ(responder.received.back().opcode, ReceiveOpcode::send_invalidate);
    EXPECT_EQ(responder.received.back().immediate, window.key);
    EXPECT_EQ(pair.b.find(window.key), nullptr);
  }
}

TEST(Reliable, WaitsOutRnrForAsLongAsItTakes) {
  for (const SendOpcode opcode : {send, write_immediate}) {
    CardPair pair;
    const auto [requester, responder] = pair.connect();
    const Region& source = pair.a.add_region(pattern(5000, 1));
    const Region& target = pair.b.add_region(Bytes(5000));
    requester.post({opcode, {source.all()}, target.all()});
    pair.run_for(640ms);
    EXPECT_TRUE(requester.sent.empty());
    // The responder asks for 0.64 ms each time.
    EXPECT_NEAR(pair.a.counters().rnr_naks_received, 1000, 10);

    responder.post_receive({{target.all()}});
    pair.settle();
    EXPECT_THAT(requester.send_statuses(), ElementsAre(Status::success));
    EXPECT_EQ(responder.received.at(0).length, 5000);
    EXPECT_TRUE(target.bytes == source.bytes);
  }
}

TEST(Reliable, ALongMessageWaitsForItsWindowAndForTheLink) {
  for (const uint32_t mtu : {256, 4096}) {
    CardPair pair;
    QpAttributes attributes = usual_attributes();
    attributes.mtu = mtu;
    FakeQp& requester = pair.connect(attributes).requester;
    const Region& source = pair.a.add_region(pattern(4 << 20, 1));
    const Region& target = pair.b.add_region(Bytes(4 << 20));
    requester.post({write, {source.all()}, target.all()});
    while (pair.a.transport->step(pair.now)) {
    }
    EXPECT_LE(pair.a.counters().rdma_sent.packets, 256);

    pair.run_until([&] { return !requester.sent.empty(); });
    EXPECT_TRUE(target.bytes == source.bytes);
    EXPECT_EQ(pair.a.counters().rdma_sent.packets, (4 << 20) / mtu);
  }
}

TEST(Reliable, ManyQpsShareTheLink) {
  CardPair pair;
  const Region& source = pair.a.add_region(pattern(1 << 20, 1));
  const Region& target = pair.b.add_region(Bytes(1 << 20));
  FakeQp& bulk = pair.connect().requester;
  bulk.post({write, {source.all()}, target.all()});
  EXPECT_EQ(pair.run(pair.connect().requester, {write, {source.at(0, 8)}, target.all()}),
            Status::success);
  EXPECT_TRUE(bulk.sent.empty());

  for (int i = 0; i < 10000; ++i) {
    pair.connect().requester.post({write, {source.at(0, 2000)}, target.all()});
  }
  pair.run_for(1s);
  EXPECT_TRUE(std::ranges::all_of(pair.a.qps, [](const FakeQp& qp) {
    return qp.send_statuses() == std::vector{Status::success};
  }));
  EXPECT_EQ(pair.a.counters().ack_timeouts, 0);

  // Those that remain can still be found.
  for (size_t i = 0; i < pair.a.qps.size(); ++i) {
    if (i % 3 != 0) {
      pair.b.qps[i].qp.reset();
    }
    pair.a.qps[i].post({write});
  }
  pair.run_for(1s);
  for (size_t i = 0; i < pair.a.qps.size(); ++i) {
    ASSERT_EQ(pair.a.qps[i].sent.at(1).status,
              i % 3 != 0 ? Status::retry_exceeded : Status::success);
  }
}

TEST(Xrc, TheSrqThatEachRequestNamesGivesItsPd) {
  CardPair pair;
  const auto [requester, responder] = pair.connect(usual_attributes(), QpType::xrc_initiator);
  responder.xrc_srq_pds = {{40, 400}, {41, 410}};
  const Region& source = pair.a.add_region(pattern(3000, 1));
  Region& target = pair.b.add_region(Bytes(3000));
  target.pd = 400;
  responder.post_receive({.segments = {target.all()}, .pd = 400});

  EXPECT_EQ(pair.run(requester, {.local = {source.all()}, .xrc_srq = 40}), Status::success);
  EXPECT_EQ(responder.last_xrc_srq, 40);
  EXPECT_TRUE(target.bytes == source.bytes);
  for (const SendOpcode opcode : {write, read, fetch_add}) {
    EXPECT_EQ(
        pair.run(
            requester,
            {.opcode = opcode, .local = {source.at(0, 8)}, .remote = target.all(), .xrc_srq = 40}),
        Status::success);
  }
  EXPECT_EQ(
      pair.run(requester,
               {.opcode = write, .local = {source.all()}, .remote = target.all(), .xrc_srq = 41}),
      Status::remote_access);
}

TEST(Xrc, AnUnknownSrqIsAnInvalidRequest) {
  CardPair pair;
  const auto [requester, responder] = pair.connect(usual_attributes(), QpType::xrc_initiator);
  EXPECT_EQ(pair.run(requester, {.xrc_srq = 9}), Status::remote_invalid_request);
}

TEST(TagMatching, AnEagerMessageLosesItsHeader) {
  CardPair pair;
  const auto [requester, responder] = pair.connect();
  const Bytes message = pattern(2016, 1);
  const Region& target = pair.b.add_region(Bytes(2000));
  responder.post_receive({.segments = {target.all()}, .skip = 16});
  pair.run(requester, {.local = {pair.a.add_region(message).all()}});
  EXPECT_TRUE(responder.last_first_payload == Bytes(message.begin(), message.begin() + 1024));
  EXPECT_TRUE(target.bytes == Bytes(message.begin() + 16, message.end()));
  EXPECT_EQ(responder.received.at(0).length, 2000);
}

Receive rendezvous_for(const Region& source, const Region& target, uint32_t seed) {
  Rendezvous rendezvous{source.start, source.key, source.all().length, 32};
  std::ranges::copy(pattern(32, seed), rendezvous.finish.begin());
  return {.segments = {target.all()}, .rendezvous = rendezvous};
}

TEST(TagMatching, TheResponderReadsARendezvousAndSaysSo) {
  CardPair pair{"drop=0.05,dup=0.05,reorder=0.05"};
  const auto [sender, receiver] = pair.connect();
  std::vector<std::array<const Region*, 3>> messages;
  for (uint32_t i = 0; i < 20; ++i) {
    const Region& source = pair.a.add_region(pattern(i * 700, i));
    const Region& target = pair.b.add_region(Bytes(i * 700 + 1));
    const Region& finish = pair.a.add_region(Bytes(32));
    messages.push_back({&source, &target, &finish});
    receiver.post_receive(rendezvous_for(source, target, i));
    sender.post_receive({{finish.all()}});
    sender.post({.inline_data = Bytes(32)});
  }
  pair.run_for(10s);

  ASSERT_EQ(receiver.receive_statuses(), std::vector(20, Status::success));
  EXPECT_TRUE(receiver.sent.empty());
  for (uint32_t i = 0; i < 20; ++i) {
    Bytes expected = messages[i][0]->bytes;
    expected.emplace_back();
    EXPECT_TRUE(messages[i][1]->bytes == expected);
    EXPECT_EQ(messages[i][2]->bytes, pattern(32, i));
    EXPECT_EQ(receiver.received[i].length, i * 700);
  }
}

TEST(TagMatching, AFailedRendezvousCompletesEachReceiveOnce) {
  CardPair pair;
  const auto [sender, receiver] = pair.connect();
  const Region& source = pair.a.add_region(Bytes(100), rights::local_read);
  const Region& target = pair.b.add_region(Bytes(100));
  for (int i = 0; i < 6; ++i) {
    receiver.post_receive(rendezvous_for(source, target, 0));
    sender.post({.inline_data = Bytes(32)});
  }
  pair.settle();
  std::vector expected(6, Status::flushed);
  expected[0] = Status::remote_access;
  EXPECT_EQ(receiver.receive_statuses(), expected);
}

// One direction of a random mix, in which a repeated, lost or misplaced request would show.
class Workload {
 public:
  static constexpr uint32_t count = 60;

  Workload(FakeCard& from, FakeQp& requester, FakeCard& to, FakeQp& responder, uint32_t seed)
      : requester_(requester), responder_(responder), counter_(to.add_region(Bytes(8))) {
    std::mt19937 random{seed};
    for (uint32_t i = 0; i < count; ++i) {
      const auto opcode = std::array{send, write, write_immediate, read, fetch_add}[random() % 5];
      const size_t size = opcode == fetch_add ? 8 : random() % (random() % 4 == 0 ? 20000 : 600);
      const bool inbound = opcode == read || opcode == fetch_add;
      Bytes expected = pattern(size, random());
      if (opcode == fetch_add) {
        store(expected.data(), additions_++);
      }
      const Region& near = from.add_region(inbound ? Bytes(size) : expected);
      const Region& far =
          opcode == fetch_add ? counter_ : to.add_region(inbound ? expected : Bytes(size));
      checks_.emplace_back(inbound ? &near : &far, std::move(expected));
      if (opcode == send || opcode == write_immediate) {
        unposted_.push_back({{far.all()}});
        ++receives_;
      }
      requester.post({opcode, {near.all()}, far.all(), {}, 0, 1});
    }
  }

  // Receives come late, to bring RNR into the mix.
  bool poll() {
    if (!unposted_.empty() && ++polls_ % 16 == 0) {
      responder_.post_receive(unposted_.front());
      unposted_.pop_front();
    }
    return requester_.sent.size() == count;
  }

  void verify() const {
    ASSERT_EQ(requester_.send_statuses(), std::vector(count, Status::success));
    EXPECT_EQ(responder_.receive_statuses(), std::vector(receives_, Status::success));
    EXPECT_EQ(load<uint64_t>(counter_.bytes.data()), additions_);
    for (uint32_t i = 0; i < count; ++i) {
      EXPECT_EQ(requester_.sent[i].cookie, i);
      EXPECT_TRUE(checks_[i].first->bytes == checks_[i].second) << "request " << i;
    }
  }

 private:
  FakeQp& requester_;
  FakeQp& responder_;
  const Region& counter_;
  uint64_t additions_ = 0;
  size_t receives_ = 0;
  unsigned polls_ = 0;
  std::deque<Receive> unposted_;
  std::vector<std::pair<const Region*, Bytes>> checks_;
};

PortCounters run_through_faults(std::string_view faults, uint32_t seed) {
  SCOPED_TRACE(fmt::format("{} with seed {}", faults, seed));
  const auto keys = [&](uint32_t side) {
    return fmt::format("{},seed={},link={}", faults, 2 * seed + side, seed % 4 == 0 ? "ib" : "eth");
  };
  CardPair pair{keys(0), keys(1)};
  QpAttributes attributes = usual_attributes();
  attributes.mtu = 256 << seed % 5;
  attributes.send_psn = attributes.receive_psn = 0xffffff - seed % 200;
  attributes.initiator_depth = attributes.responder_depth = 1 << seed % 3;
  attributes.min_rnr_timer = 1;
  const auto [first, second] = pair.connect(attributes);
  Workload there{pair.a, first, pair.b, second, seed};
  Workload back{pair.b, second, pair.a, first, ~seed};
  pair.run_until([&] { return there.poll() + back.poll() == 2; });
  pair.settle();
  there.verify();
  back.verify();
  return pair.a.counters();
}

TEST(Faults, NothingIsLostOrRepeated) {
  for (const char* faults : {"drop=0.1", "dup=0.3", "reorder=0.3", "corrupt=0.1",
                             "drop=0.05,dup=0.05,reorder=0.1,corrupt=0.02"}) {
    for (uint32_t seed = 0; seed < 60 && !HasFailure(); ++seed) {
      const PortCounters counters = run_through_faults(faults, seed);
      EXPECT_GT(counters.duplicate_requests + counters.out_of_sequence, 0);
    }
  }
}

// The sender may die before it repeats a damaged packet.
TEST(Faults, DamagedBytesNeverReachMemory) {
  for (const SendOpcode opcode : {SendOpcode::write, SendOpcode::send, SendOpcode::read}) {
    CardPair pair{"corrupt=0.2"};
    const auto [requester, responder] = pair.connect();
    const Bytes data = pattern(1 << 16, 1);
    const bool reads = opcode == SendOpcode::read;
    const Region& local = pair.a.add_region(reads ? Bytes(data.size()) : data);
    const Region& remote = pair.b.add_region(reads ? data : Bytes(data.size()));
    responder.post_receive({{remote.all()}});
    requester.post({opcode, {local.all()}, remote.all()});
    const auto is_sent_or_old = [](std::byte sent, std::byte found) {
      return found == sent || found == std::byte{};
    };
    bool was_right = true;
    pair.run_until([&, &sent = requester.sent] {
      was_right =
          was_right && std::ranges::equal(data, (reads ? local : remote).bytes, is_sent_or_old);
      return !sent.empty();
    });
    EXPECT_TRUE(was_right);
    EXPECT_GT(pair.a.counters().bad_icrc + pair.b.counters().bad_icrc, 0);
  }
}

TEST(Faults, ASeedReplaysItsRun) {
  const auto sent = [](uint32_t seed) {
    return run_through_faults("drop=0.1,dup=0.1,reorder=0.1", seed).rdma_sent.bytes;
  };
  EXPECT_EQ(sent(1), sent(1));
  EXPECT_NE(sent(1), sent(61));
}

TEST(Faults, ALossyPathDoesNotWaitOutEachTimeout) {
  CardPair pair{"drop=0.05"};
  const Time start = pair.now;
  expect_transfers(pair, pair.connect(), 1 << 20);
  EXPECT_LT(pair.now - start, 200ms);
}

}  // namespace
}  // namespace rdmadev::emu::test
