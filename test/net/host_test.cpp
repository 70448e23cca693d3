// The IP host alone, on frames and a clock of the test's.
#include "lib/net/host.hpp"

#include <bit>
#include <random>

#include "test/net/station.hpp"

namespace rdmadev::net {
namespace {

using namespace std::chrono_literals;
using Frame = std::vector<uint8_t>;

Gid ip(const std::string& text) { return std::bit_cast<Gid>(test::gid(text)); }

struct Node {
  explicit Node(uint8_t number, uint8_t mac_variant = 0)
      : mac{2, 0, 0, 0, mac_variant, number},
        host({.mac = mac,
              .addresses = {{ip("10.0.0." + std::to_string(number)), 96 + 8},
                            {ip("2001:db8::" + std::to_string(number)), 64}}},
             [this](Host::Bytes frame) {
               sent.emplace_back(frame.begin(), frame.end());
               return true;
             }) {}

  void deliver_to(Node& other, Time now) {
    for (const Frame& frame : std::exchange(sent, {})) {
      other.host.receive(frame, now);
    }
  }

  Mac mac;
  std::vector<Frame> sent;
  Host host;
};

class TwoHosts : public testing::TestWithParam<const char*> {
 protected:
  Resolution resolve() { return near.host.resolve(ip(GetParam()), found, now); }
  void exchange(Node& peer) {
    near.deliver_to(peer, now);
    peer.deliver_to(near, now);
  }
  void pass(Duration time) {
    for (const Time end = now + time; now < end; now += 100ms) {
      near.host.step(now);
    }
  }
  uint64_t questions() const { return near.host.counters().neighbour_requests_sent; }

  Node near{1};
  Node far{2};
  Time now{1h};
  Mac found{};
};

TEST_P(TwoHosts, OneQuestionTeachesBoth) {
  EXPECT_EQ(resolve(), Resolution::pending);
  EXPECT_EQ(resolve(), Resolution::pending);
  exchange(far);
  EXPECT_EQ(resolve(), Resolution::done);
  EXPECT_EQ(found, far.mac);
  EXPECT_EQ(questions(), 1U);
  Gid asker = ip(GetParam());
  asker.back() = 1;
  EXPECT_EQ(far.host.resolve(asker, found, now), Resolution::done);
  EXPECT_EQ(found, near.mac);
}

TEST_P(TwoHosts, SilenceEndsAfterThreeSecondsAndIsThenForgotten) {
  resolve();
  pass(2900ms);
  EXPECT_EQ(resolve(), Resolution::pending);
  pass(200ms);
  EXPECT_EQ(resolve(), Resolution::unreachable);
  EXPECT_EQ(questions(), Neighbours::questions);
  pass(Neighbours::failure_time);
  EXPECT_EQ(resolve(), Resolution::pending);
}

TEST_P(TwoHosts, AnOldMacServesUntilTheNewOneIsKnown) {
  resolve();
  exchange(far);
  Node replacement{2, 1};
  pass(Neighbours::fresh_time + 1s);
  EXPECT_EQ(resolve(), Resolution::done);
  EXPECT_EQ(found, far.mac);
  exchange(replacement);
  resolve();
  EXPECT_EQ(found, replacement.mac);
}

TEST_P(TwoHosts, ARestartedNeighbourAnnouncesItsMac) {
  resolve();
  exchange(far);
  Node replacement{2, 1};
  replacement.host.step(now);
  replacement.deliver_to(near, now);
  resolve();
  EXPECT_EQ(found, replacement.mac);
}

TEST_P(TwoHosts, AShortFrameGetsNoAnswerAndADamagedOneDoesNoHarm) {
  resolve();
  const Frame question = near.sent.at(0);
  const size_t needed = wire::is_ipv4(ip(GetParam())) ? 14 + 28 : question.size();
  for (size_t size = 0; size < needed; ++size) {
    far.host.receive(Frame{question.begin(), question.begin() + static_cast<int>(size)}, now);
  }
  EXPECT_EQ(far.host.counters().rx_malformed, needed);
  EXPECT_TRUE(far.sent.empty());

  std::mt19937 random{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int round = 0; round < 20'000; ++round) {
    Frame damaged = question;
    damaged[random() % damaged.size()] = random();
    damaged[random() % damaged.size()] = random();
    far.host.receive(damaged, now);
  }
  far.sent.clear();
  exchange(far);
  EXPECT_EQ(resolve(), Resolution::done);
}

INSTANTIATE_TEST_SUITE_P(, TwoHosts, testing::Values("10.0.0.2", "2001:db8::2"));

TEST(Host, CountsATwinOfItsAddresses) {
  Node node{1};
  Node twin{1, 1};
  twin.host.step(Time{});
  twin.deliver_to(node, Time{});
  EXPECT_EQ(node.host.counters().address_conflicts, 2U);
}

TEST(Neighbours, ACallerWhoComesLateHearsOfTheFailure) {
  Neighbours table{[](const Gid&) {}};
  Mac mac{};
  Time now{};
  EXPECT_EQ(table.find({}, mac, now), Resolution::pending);
  for (unsigned second = 0; second < 10; ++second) {
    table.step(now += 1s);
  }
  EXPECT_EQ(table.find({}, mac, now), Resolution::unreachable);
  EXPECT_EQ(table.find({}, mac, now), Resolution::pending);
}

TEST(Neighbours, AFailedRefreshOrAnOldFailureIsAskedAgain) {
  for (const bool was_known : {true, false}) {
    Neighbours table{[](const Gid&) {}};
    Mac mac{};
    Time now{};
    if (was_known) {
      table.learn({}, mac, now);
    }
    table.find({}, mac, now += 1h);
    for (unsigned second = 0; second < 10; ++second) {
      table.step(now += 1s);
    }
    EXPECT_EQ(table.find({}, mac, now + (was_known ? 0h : 1h)), Resolution::pending) << was_known;
  }
}

TEST(Neighbours, StrangersPushOutNoNeighbourInUse) {
  unsigned asked = 0;
  Neighbours table{[&](const Gid&) { ++asked; }};
  const auto numbered = [](uint32_t number) {
    return wire::gid_of(std::bit_cast<wire::Ipv4>(number));
  };
  const Time now{1h};
  Mac mac{2};
  table.learn(numbered(0), mac, now);
  for (uint32_t stranger = 1; stranger < 2 * Neighbours::capacity; ++stranger) {
    table.learn(numbered(stranger), mac, now);
  }
  EXPECT_EQ(table.find(numbered(0), mac, now), Resolution::done);
  EXPECT_EQ(table.find(numbered(Neighbours::capacity), mac, now), Resolution::pending);
  EXPECT_EQ(table.find(numbered(Neighbours::capacity - 1), mac, now), Resolution::pending);
  EXPECT_EQ(table.find(numbered(0), mac, now), Resolution::done);
  EXPECT_EQ(asked, 2U);
}

}  // namespace
}  // namespace rdmadev::net
