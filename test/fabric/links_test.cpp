// A fabric's members at the level of frames.
#include <gtest/gtest.h>
#include <poll.h>

#include <filesystem>
#include <map>
#include <random>

#include "lib/emu/fabric/member_link.hpp"
#include "lib/wire/arp.hpp"

namespace rdmadev::emu::fabric {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t everyone = 0xffff'ffff'ffff;

// What each test frame begins with. The rest of it repeats the low byte of its number.
struct Label {
  uint32_t sender;
  uint32_t number;
};

class Fabric : public testing::Test {
 protected:
  Fabric() { EXPECT_NE(mkdtemp(folder.data()), nullptr); }
  ~Fabric() override { fs::remove_all(folder); }

  static uint64_t mac_of(unsigned place) { return 0x0200'0000'0001 + place; }

  void join(unsigned count) {
    for (unsigned joined = 0; joined < count; ++joined) {
      auto link = MemberLink::join(folder, false, std::nullopt).value();
      const unsigned place = link->place();
      link->follow_port({.addresses = {.macs = {mac_of(place)}}});
      members[place] = std::move(link);
    }
  }

  // False if there was no room.
  bool send(unsigned from, uint64_t address, uint32_t number, size_t size = 64) {
    Link& link = *members.at(from);
    link.aim({address});
    std::byte* const room = link.claim();
    if (room != nullptr) {
      std::memset(room, static_cast<uint8_t>(number), size);
      store(room, Label{from, number});
      link.commit(size);
      link.flush();
    }
    return room != nullptr;
  }

  std::vector<Label> receive_burst(unsigned place) {
    std::vector<Label> labels;
    for (const Frame frame : members.at(place)->receive()) {
      labels.push_back(load<Label>(frame.data()));
      EXPECT_EQ(frame.back(), static_cast<std::byte>(labels.back().number));
    }
    return labels;
  }

  size_t drain(unsigned place) {
    size_t count = 0;
    for (size_t burst = 0; (burst = receive_burst(place).size()) != 0;) {
      count += burst;
    }
    return count;
  }

  size_t ring_files() const {
    return std::ranges::count_if(fs::directory_iterator{folder}, [](const fs::path& path) {
      return path.filename().string().starts_with("ring-");
    });
  }

  std::string folder = testing::TempDir() + "fabric-XXXXXX";
  std::map<unsigned, std::unique_ptr<MemberLink>> members;
};

TEST_F(Fabric, HasRoomFor250AndGivesAFreedPlaceAgain) {
  join(most_members);
  EXPECT_EQ(MemberLink::join(folder, false, std::nullopt).error().code, EBUSY);
  EXPECT_EQ(MemberLink::join(folder, false, 7).error().code, EBUSY);
  members.erase(7);
  join(1);
  ASSERT_TRUE(send(most_members - 1, mac_of(7), 1));
  EXPECT_EQ(drain(7), 1);
}

TEST_F(Fabric, LeavesAReservedPlaceToWhoeverAsksForIt) {
  const auto reservation = reserve_place(folder);
  join(1);
  EXPECT_TRUE(members.contains(1));
  EXPECT_TRUE(MemberLink::join(folder, false, 0));
}

TEST_F(Fabric, OfAnotherVersionIsRefusedWhileItIsInUse) {
  join(1);
  ++Folder::open(folder).value().state().version;
  EXPECT_EQ(MemberLink::join(folder, false, std::nullopt).error().code, EPROTO);
  members.clear();
  EXPECT_TRUE(MemberLink::join(folder, false, std::nullopt));
}

TEST_F(Fabric, MakesARingOnlyForAPairThatTalks) {
  join(20);
  ASSERT_TRUE(send(0, everyone, 1));
  EXPECT_EQ(ring_files(), 0);
  ASSERT_TRUE(send(0, mac_of(5), 2));
  EXPECT_EQ(ring_files(), 1);
  for (unsigned place = 0; place < 20; ++place) {
    EXPECT_EQ(drain(place), place == 0 ? 0 : place == 5 ? 2 : 1) << place;
  }
}

TEST_F(Fabric, DeliversEveryFrameOnceAndInOrder) {
  constexpr unsigned count = 5;
  join(count);
  std::mt19937 random{GTEST_FLAG_GET(random_seed) + 1U};
  std::map<std::pair<unsigned, unsigned>, uint32_t> sent;
  std::map<std::pair<unsigned, unsigned>, uint32_t> received;
  const auto take = [&](unsigned place) {
    const std::vector<Label> labels = receive_burst(place);
    for (const Label label : labels) {
      EXPECT_EQ(label.number, (received[{label.sender, place}]++));
    }
    return !labels.empty();
  };
  for (int step = 0; step < 3000; ++step) {
    const unsigned from = random() % count;
    const unsigned to = (from + 1 + random() % (count - 1)) % count;
    const size_t longest = random() % 2 == 0 ? 200 : max_frame_size - 16;
    uint32_t& number = sent[{from, to}];
    for (unsigned left = random() % 40;
         left != 0 && send(from, mac_of(to), number, 16 + random() % longest); --left) {
      ++number;
    }
    take(random() % count);
  }
  for (unsigned place = 0; place < count; ++place) {
    while (take(place)) {
    }
  }
  EXPECT_EQ(received, sent);
}

TEST_F(Fabric, FramesThatWereClaimedAheadArriveAcrossTheEndOfALap) {
  join(2);
  Link& link = *members[0];
  link.aim({mac_of(1)});
  uint32_t sent = 0;
  uint32_t received = 0;
  for (size_t size = 16; size < 2000; size += 7) {
    size_t claimed = 0;
    for (std::byte* room = link.claim(); room != nullptr;
         room = ++claimed < link_burst ? link.claim_ahead(claimed, size) : nullptr) {
      std::memset(room, static_cast<uint8_t>(sent), size);
      store(room, Label{0, sent++});
    }
    for (; claimed != 0; --claimed) {
      link.commit(size);
    }
    link.flush();
    for (const Label label : receive_burst(1)) {
      ASSERT_EQ(label.number, received++);
    }
  }
  EXPECT_EQ(received, sent);
  EXPECT_GT(sent, 4000);
}

TEST_F(Fabric, AMemberThatDoesNotReadHoldsUpOnlyItsOwnFrames) {
  join(3);
  uint32_t waiting = 0;
  while (send(0, mac_of(1), waiting, 4096)) {
    ASSERT_LT(++waiting, 1000);
  }
  for (uint32_t number = 0; number < 1000; ++number) {
    ASSERT_TRUE(send(0, mac_of(2), number, 4096));
    ASSERT_EQ(drain(2), 1);
  }
  EXPECT_EQ(drain(1), waiting);
}

TEST_F(Fabric, SendersShareAReceiverEqually) {
  constexpr unsigned senders = 8;
  join(senders + 1);
  std::array<size_t, senders> received{};
  for (unsigned burst = 0; burst < 20 * senders; ++burst) {
    for (unsigned sender = 0; sender < senders; ++sender) {
      // The first sender offers ten times as much.
      for (size_t left = (sender == 0 ? 10 : 1) * link_burst;
           left != 0 && send(sender, mac_of(senders), 0); --left) {
      }
    }
    for (const Label label : receive_burst(senders)) {
      ++received.at(label.sender);
    }
  }
  const auto [fewest, most] = std::ranges::minmax(received);
  EXPECT_GE(fewest, 19 * link_burst);
  EXPECT_LE(most - fewest, link_burst);
}

TEST_F(Fabric, ANewMemberGetsNothingOfItsPredecessors) {
  join(2);
  ASSERT_TRUE(send(0, mac_of(1), 1));
  ASSERT_TRUE(send(0, everyone, 2));
  members.erase(1);
  join(1);
  ASSERT_TRUE(send(0, mac_of(1), 3));
  const std::vector<Label> labels = receive_burst(1);
  ASSERT_EQ(labels.size(), 1);
  EXPECT_EQ(labels[0].number, 3);
  EXPECT_EQ(drain(1), 0);
  EXPECT_EQ(ring_files(), 0);
}

TEST_F(Fabric, TheLastFramesOfAMemberThatHasLeftArrive) {
  join(2);
  ASSERT_TRUE(send(0, mac_of(1), 1));
  members.erase(0);
  EXPECT_EQ(drain(1), 1);
}

TEST_F(Fabric, AReaderThatFallsBehindLosesBroadcastsButGetsNoneDamaged) {
  join(2);
  for (uint32_t number = 0; number < 5000; ++number) {
    ASSERT_TRUE(send(0, everyone, number, 100));
  }
  EXPECT_LT(drain(1), 5000);
  ASSERT_TRUE(send(0, everyone, 1));
  EXPECT_EQ(drain(1), 1);
}

TEST_F(Fabric, HasOffloadsOnlyWhileNothingCanSeeOrDamageFrames) {
  join(2);
  Link& link = *members[0];
  const auto has_offloads = [&] {
    link.aim({mac_of(1)});
    return link.claim() != nullptr && link.bundle_room() >= max_frame_size;
  };
  link.allow_offloads(true);
  EXPECT_FALSE(has_offloads());
  members[1]->allow_offloads(true);
  EXPECT_TRUE(has_offloads());

  const Folder fabric = Folder::open(folder).value();
  fabric.state().rules[0] = {0, 1, {.corrupt = 0.5}};
  for (const unsigned rule_count : {1, 0}) {
    fabric.state().rule_count = rule_count;
    ++fabric.state().rules_epoch;
    fabric.announce_change();
    EXPECT_EQ(has_offloads(), rule_count == 0);
  }

  auto monitor = MemberLink::join(folder, false, monitor_place).value();
  EXPECT_FALSE(has_offloads());
  monitor.reset();
  link.follow_port({.addresses = {.macs = {mac_of(0)}}});
  link.receive();
  EXPECT_TRUE(has_offloads());
}

TEST_F(Fabric, AFrameThatWasFlushedQuietlyArrivesThoughItsSenderDoesNothingMore) {
  join(2);
  ASSERT_TRUE(send(0, mac_of(1), 0));
  ASSERT_EQ(drain(1), 1);
  const auto send_quietly = [&link = *members[0]] {
    std::memset(link.claim(), 0, 64);
    link.commit(64);
    link.flush_quietly();
  };
  send_quietly();
  size_t received = 0;
  for (int polls = 0; polls < 1000; ++polls) {
    received += drain(1);
  }
  EXPECT_EQ(received, 1) << "by a member that polls";

  send_quietly();
  pollfd bell{members[1]->descriptor(), POLLIN};
  EXPECT_EQ(poll(&bell, 1, 0), 1);
  EXPECT_EQ(drain(1), 1) << "by one that is about to sleep";

  bell.fd = members[1]->descriptor();
  EXPECT_EQ(poll(&bell, 1, 0), 0);
  send_quietly();
  EXPECT_EQ(poll(&bell, 1, 0), 1);
  EXPECT_EQ(drain(1), 1) << "by one that sleeps";
}

TEST_F(Fabric, WakesAMemberThatSleeps) {
  join(2);
  for (const uint64_t address : {mac_of(1), mac_of(1), everyone}) {
    pollfd bell{members[1]->descriptor(), POLLIN};
    EXPECT_EQ(poll(&bell, 1, 0), 0);
    ASSERT_TRUE(send(0, address, 1));
    EXPECT_EQ(poll(&bell, 1, 0), 1);
    EXPECT_EQ(drain(1), 1);
  }
}

TEST_F(Fabric, PlacesPastTheLastAreIgnored) {
  PlaceSet places{};
  places.add(3);
  places.add(place_count);
  std::vector<unsigned> taken;
  places.take_each([&](unsigned place) { taken.push_back(place); });
  EXPECT_EQ(taken, std::vector{3U});
}

TEST(FrameRing, AReaderComesToRestWhateverTheStrideSays) {
  for (const uint32_t stride : {0U, 1U << 30}) {
    const auto ring = std::make_unique<FrameRingOf<32 << 10>>();
    std::byte* const frame = ring->claim();
    ring->commit(1);
    ring->publish();
    store(frame - sizeof stride, stride);
    EXPECT_FALSE(ring->receive().empty());
    ring->receive();
    EXPECT_FALSE(ring->has_input());
  }
}

TEST_F(Fabric, AnswersARepeatedArpRequestForAMemberThatDoesNotRun) {
  constexpr wire::Ipv4 own{192, 0, 2, 1};
  constexpr wire::Ipv4 other{192, 0, 2, 2};
  join(2);
  members[1]->follow_port({.addresses = {.macs = {mac_of(1)}, .gids = {wire::gid_of(other)}}});
  const auto ask_for = [&](const wire::Ipv4& target) -> std::optional<wire::Mac> {
    const wire::Mac mac = mac_numbered(mac_of(0));
    Link& link = *members[0];
    link.aim({everyone});
    std::byte* const room = link.claim();
    store(room, wire::EthernetHeader{mac_numbered(everyone), mac, wire::ether_type_arp});
    store(room + sizeof(wire::EthernetHeader),
          wire::Arp{wire::Arp::ipv4_on_ethernet, wire::Arp::request, mac, own, {}, target});
    link.commit(sizeof(wire::EthernetHeader) + sizeof(wire::Arp));
    link.flush();
    const auto frames = link.receive();
    if (frames.empty()) {
      return std::nullopt;
    }
    EXPECT_EQ(load<wire::EthernetHeader>(frames[0].data()).destination, mac);
    const auto reply = load<wire::Arp>(&frames[0][sizeof(wire::EthernetHeader)]);
    EXPECT_TRUE(reply.operation == wire::Arp::reply && reply.sender == target &&
                reply.target == own);
    return reply.sender_mac;
  };
  EXPECT_EQ(ask_for(other), std::nullopt);
  EXPECT_EQ(ask_for(other), (wire::Mac{2, 0, 0, 0, 0, 2}));
  EXPECT_EQ(ask_for({192, 0, 2, 3}), std::nullopt);

  members[1]->receive();
  EXPECT_EQ(ask_for(other), std::nullopt) << "it runs, and so answers for itself";
  members[1]->receive();
  EXPECT_EQ(ask_for({192, 0, 2, 3}), std::nullopt);
  EXPECT_EQ(ask_for(other), std::nullopt) << "it has read every earlier request for its address";
  members.erase(1);
  EXPECT_EQ(ask_for(other), std::nullopt);
}

}  // namespace
}  // namespace rdmadev::emu::fabric
