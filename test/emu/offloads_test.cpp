// A link with offloads must be told from one without only by its speed.
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <set>

#include "lib/emu/engine/bulk_copier.hpp"
#include "lib/emu/link/link.hpp"
#include "lib/wire/parse.hpp"
#include "test/emu/fake_family.hpp"
#include "test/support/result.hpp"

namespace rdmadev::emu::test {
namespace {

using rdmadev::test::must;

void adjust(const FakeCard& card, const std::string& keys) {
  DeviceArgs settings = must(DeviceArgs::parse("emu," + keys));
  ASSERT_TRUE(card.port->adjust(settings));
}

// A card on a cable whose other end is the test's. It sends one WRITE of 20 packets.
class TappedCard {
 public:
  TappedCard(const std::string& keys, bool tap_allows_offloads) : card(1, "cable=tap," + keys) {
    tap_->allow_offloads(tap_allows_offloads);
  }

  std::span<const Frame> write() {
    QpAttributes attributes = usual_attributes();
    attributes.path = card.path_to(FakeCard{2, ""});
    attributes.remote_qp = 77;
    FakeQp& qp = card.add_qp();
    bring_up(qp, attributes);
    qp.post({SendOpcode::write, {card.add_region(pattern(20'000, 1)).all()}});
    card.transport->step(Time{std::chrono::hours{1}});
    return tap_->receive();
  }

  FakeCard card;

 private:
  std::unique_ptr<Link> tap_ = must(plug_cable("tap")).link;
};

bool is_true_packet(Frame frame) {
  wire::Packet packet;
  return !frame.is_bundle && wire::parse_ethernet(frame, packet) == wire::Parsed::packet &&
         packet.icrc_is_right();
}

bool is_bundle_of_20(std::span<const Frame> frames) {
  return frames.size() == 1 && frames[0].is_bundle && frames[0].wire_packets() == 20;
}

bool are_20_true_packets(std::span<const Frame> frames) {
  return frames.size() == 20 && std::ranges::all_of(frames, is_true_packet);
}

TEST(Offloads, AreUsedOnlyIfBothEndsAllowThem) {
  EXPECT_TRUE(is_bundle_of_20(TappedCard("", true).write()));
  EXPECT_TRUE(are_20_true_packets(TappedCard("", false).write()));
  EXPECT_TRUE(are_20_true_packets(TappedCard("offloads=off", true).write()));
}

TEST(Offloads, StopWhenACaptureOrAFaultBeginsAndComeBackWhenItEnds) {
  for (const auto& [begin, end] : {std::pair{"capture=/dev/null", "capture=off"},
                                   {"drop=0.000000001", "drop=0"},
                                   {"offloads=off", "offloads=on"}}) {
    TappedCard tapped{"", true};
    EXPECT_TRUE(is_bundle_of_20(tapped.write())) << begin;
    adjust(tapped.card, begin);
    EXPECT_TRUE(are_20_true_packets(tapped.write())) << begin;
    adjust(tapped.card, end);
    EXPECT_TRUE(is_bundle_of_20(tapped.write())) << begin;
  }
}

// The frames that a pcapng file shows as received.
std::vector<Bytes> received_frames_in(const std::string& path, LinkLayer link_layer) {
  constexpr uint32_t packet_block = 6;
  constexpr uint32_t inbound = 1;
  const size_t time_stamp_size = link_layer == LinkLayer::infiniband ? 8 : 0;
  std::ifstream file{path, std::ios::binary};
  const std::string text{std::istreambuf_iterator<char>{file}, {}};
  std::vector<Bytes> frames;
  for (auto rest = std::as_bytes(std::span{text}); !rest.empty();) {
    const auto block = rest.first(load<uint32_t>(&rest[4]));
    if (load<uint32_t>(block.data()) == packet_block &&
        load<uint32_t>(&block[block.size() - 12]) == inbound) {
      const auto frame = block.subspan(28, load<uint32_t>(&block[20])).subspan(time_stamp_size);
      frames.emplace_back(frame.begin(), frame.end());
    }
    rest = rest.subspan(block.size());
  }
  return frames;
}

// What a capture shows at each end when it begins just after the other end has sent.
std::vector<Bytes> capture_in_mid_run(const std::string& keys, const Path& path, QpType type) {
  const std::string file = testing::TempDir() + fmt::format("offloads-{}.pcapng", getpid());
  CardPair pair{keys};
  QpAttributes attributes = usual_attributes();
  attributes.path = path;
  const auto [requester, responder] = pair.connect(attributes, type);
  responder.xrc_srq_pds[0] = test_pd;
  const Region& own = pair.a.add_region(pattern(4000, 1));
  const Region& remote = pair.b.add_region(pattern(4000, 2));
  Region& lent = pair.b.add_region({});
  lent.remote_invalidate = true;
  std::vector<Bytes> frames;
  const auto capture_at = [&](const FakeCard& card) {
    adjust(card, "capture=" + file);
    card.transport->step(pair.now);
    adjust(card, "capture=off");
    std::ranges::copy(received_frames_in(file, card.port->link_layer()),
                      std::back_inserter(frames));
  };
  using enum SendOpcode;
  for (const SendOpcode opcode :
       {send, send_immediate, write, write_immediate, read, fetch_add, send_invalidate}) {
    responder.post_receive({{remote.all()}});
    const uint32_t size = opcode == fetch_add ? 8 : 3999;
    requester.post({.opcode = opcode,
                    .local = {own.at(0, size)},
                    .remote = remote.at(0, size),
                    .immediate = lent.key,
                    .solicited = true});
    pair.a.transport->step(pair.now);
    if (opcode == read) {
      pair.b.transport->step(pair.now);
      capture_at(pair.a);
    } else {
      capture_at(pair.b);
    }
    pair.settle();
  }
  EXPECT_THAT(requester.send_statuses(), testing::Each(Status::success));
  std::filesystem::remove(file);
  return frames;
}

TEST(Offloads, ACaptureShowsBundlesThatWereOnTheirWayAsTheVerySameFrames) {
  const std::vector<std::pair<std::string, Path>> networks = {{"", {.source_index = ipv4_index}},
                                                              {"", {.source_index = ipv6_index}},
                                                              {"", {.source_index = vlan_index}},
                                                              {"", {.source_index = roce_v1_index}},
                                                              {"link=ib,", {}},
                                                              {"link=ib,", {.global = true}}};
  for (const auto& [keys, path] : networks) {
    for (const QpType type : {QpType::rc, QpType::xrc_initiator}) {
      const std::vector<Bytes> frames = capture_in_mid_run(keys + "offloads=on", path, type);
      EXPECT_EQ(frames.size(), 6 * 4 + 1);
      EXPECT_TRUE(frames == capture_in_mid_run(keys + "offloads=off", path, type));
    }
  }
}

// All that a program or an operator can see of a run.
struct Outcome {
  std::vector<std::tuple<uint64_t, Status, uint32_t>> completions;
  std::vector<QpEvent> events;
  std::vector<Bytes> memory;
  std::vector<uint64_t> counts;
};

// Requests of any kind and size, one at a time. Now and then one has a fault, or finds no receive.
Outcome run_random_requests(const std::string& keys, uint32_t seed) {
  std::mt19937 random{seed};
  const auto one_in = [&](uint32_t odds) { return random() % odds == 0; };
  CardPair pair{keys};
  const QpType type = std::array{QpType::rc, QpType::rc, QpType::uc, QpType::ud}[seed % 4];
  QpAttributes attributes = usual_attributes();
  attributes.mtu = 256 << random() % 5;
  attributes.rnr_retry = 2;
  attributes.path.source_index = random() % 4;
  const auto [requester, responder] = pair.connect(attributes, type);
  pair.b.port->set_mtu(one_in(10) ? 1500 : Port::max_mtu);
  // No more than an engine sends in one step, so that both links carry the same packets.
  const uint32_t longest = type == QpType::ud ? attributes.mtu : 8 * attributes.mtu;
  const Region& own = pair.a.add_region(pattern(longest, seed));
  const Region& remote = pair.b.add_region(pattern(longest + 40, ~seed));

  Outcome outcome;
  for (int count = 0; count < 12; ++count) {
    using enum SendOpcode;
    const size_t kinds = type == QpType::ud ? 2 : type == QpType::uc ? 4 : 5;
    const uint32_t size = random() % (one_in(4) ? 16 : longest);
    Request request{
        .opcode = std::array{send, send_immediate, write, write_immediate, read}[random() % kinds],
        .local = {own.at(0, size / 3), own.at(size / 3, size - size / 3)},
        .remote = remote.at(one_in(20) ? longest : 0, size),
        .remote_qp = responder.number,
        .qkey = attributes.qkey,
        .path = pair.a.path_to(pair.b, attributes.path.source_index)};
    request.local[1].key ^= one_in(40) ? 1 : 0;
    if (request.opcode != write && request.opcode != read && !one_in(20)) {
      responder.post_receive(
          {.segments = {remote.at(0, one_in(10) ? size / 2 : size + 40)}, .malformed = one_in(40)});
    }
    pair.run(requester, request);
    pair.settle();
    outcome.memory.insert(outcome.memory.end(), {own.bytes, remote.bytes});
  }
  for (const FakeQp* qp : {&requester, &responder}) {
    for (const SendCompletion& sent : qp->sent) {
      outcome.completions.emplace_back(sent.cookie, sent.status, sent.length);
    }
    for (const ReceiveCompletion& received : qp->received) {
      outcome.completions.emplace_back(received.cookie, received.status, received.length);
    }
    outcome.events.insert(outcome.events.end(), qp->events.begin(), qp->events.end());
    outcome.counts.push_back(qp->qp->attributes().send_psn);
    outcome.counts.push_back(qp->qp->attributes().receive_psn);
  }
  for (const FakeCard* card : {&pair.a, &pair.b}) {
    using Counts = std::array<uint64_t, sizeof(PortCounters) / sizeof(uint64_t)>;
    std::ranges::copy(std::bit_cast<Counts>(card->counters()), std::back_inserter(outcome.counts));
  }
  return outcome;
}

TEST(Offloads, ChangeNoCompletionEventByteOrCounter) {
  std::set<Status> statuses;
  for (uint32_t seed = 0; seed < 200; ++seed) {
    const Outcome with = run_random_requests("offloads=on", seed);
    const Outcome without = run_random_requests("offloads=off", seed);
    ASSERT_EQ(with.completions, without.completions) << seed;
    ASSERT_EQ(with.events, without.events) << seed;
    ASSERT_EQ(with.counts, without.counts) << seed;
    ASSERT_TRUE(with.memory == without.memory) << seed;
    for (const auto& completion : with.completions) {
      statuses.insert(std::get<Status>(completion));
    }
  }
  using enum Status;
  EXPECT_THAT(statuses, testing::IsSupersetOf({local_length, local_qp_operation, local_protection,
                                               remote_invalid_request, remote_access,
                                               retry_exceeded, rnr_retry_exceeded}));
}

// After a loss, joined packets are sent again that overlap what has arrived as true ones.
TEST(Offloads, MayComeAndGoInTheMiddleOfMessages) {
  CardPair pair;
  QpAttributes attributes = usual_attributes();
  attributes.ack_timeout = 8;
  FakeQp& requester = pair.connect(attributes).requester;
  const Region& source = pair.a.add_region(pattern(2 << 20, 1));
  const Region& target = pair.b.add_region(Bytes(source.bytes.size()));
  const Region& copy = pair.a.add_region(Bytes(source.bytes.size()));
  requester.post({SendOpcode::write, {source.all()}, target.all()});
  requester.post({SendOpcode::read, {copy.all()}, target.all()});
  for (uint32_t turn = 0; requester.sent.size() < 2; ++turn) {
    const std::string keys =
        turn % 2 == 0 ? "drop=0,corrupt=0" : fmt::format("drop=0.1,corrupt=0.1,seed={}", turn);
    adjust(turn % 4 < 2 ? pair.a : pair.b, keys);
    adjust(turn % 4 < 2 ? pair.b : pair.a, "drop=0,corrupt=0");
    pair.run_for(std::chrono::microseconds{turn % 2 == 0 ? 3 : 1});
  }
  EXPECT_THAT(requester.send_statuses(), testing::Each(Status::success));
  EXPECT_TRUE(copy.bytes == source.bytes);
  EXPECT_GT(pair.a.counters().bad_icrc, 0);
  EXPECT_GT(pair.b.counters().bad_icrc, 0);
}

// Within so many bytes it has tried both of its ways, whichever is the faster.
TEST(Offloads, LongPayloadsAreCopiedWholeAndNoFurther) {
  constexpr size_t longest = 64 << 10;
  const Bytes source = pattern(2 * longest, 1);
  alignas(64) std::array<std::byte, longest + 1> room{};
  BulkCopier copier;
  for (size_t turn = 0; turn < 400; ++turn) {
    const std::span copy = std::span{room}.first(longest - turn);
    room[copy.size()] = ~source[turn + copy.size()];
    copier.copy(copy, &source[turn]);
    ASSERT_EQ(std::memcmp(copy.data(), &source[turn], copy.size()), 0) << turn;
    ASSERT_NE(room[copy.size()], source[turn + copy.size()]) << turn;
  }
}

TEST(Offloads, ADamagedBundleIsNotReadPastItsEnd) {
  TappedCard tapped{"", true};
  const Frame whole = tapped.write().front();
  std::mt19937 random{1};
  size_t packets = 0;
  for (int round = 0; round < 2000; ++round) {
    Bytes bytes(whole.begin(), whole.begin() + static_cast<ptrdiff_t>(1 + random() % 400));
    if (bytes.size() > 60) {
      store<wire::BundledSize>(&bytes[56], random() % 300);
    }
    bytes[random() % std::min<size_t>(bytes.size(), 64)] = static_cast<std::byte>(random());
    wire::BundleReader bundle{bytes};
    wire::Packet packet;
    for (bool found = bundle.read_first(packet); found; found = bundle.read_next(packet)) {
      ASSERT_LE(std::to_address(packet.payload.end()), std::to_address(bytes.end()));
      bundle.each_true_frame(packet, [&](auto /*frame*/) { ++packets; });
    }
  }
  EXPECT_GT(packets, 100);

  // The ICRC's range would then start before the frame.
  Bytes bytes(whole.begin(), whole.end());
  bytes.resize(bytes.size() + 64);  // a payload's place depends on the copy's alignment
  wire::Packet packet;
  ASSERT_TRUE(wire::BundleReader{bytes}.read_first(packet));
  bytes[offsetof(wire::BundleHeader, network_offset)] = std::byte{0};
  EXPECT_FALSE(wire::BundleReader{bytes}.read_first(packet));
}

}  // namespace
}  // namespace rdmadev::emu::test
