// The protocol alone, on a simulated network.
#include <gtest/gtest.h>

#include <algorithm>

#include "test/cm/network.hpp"

namespace rdmadev::cm::simulation {
namespace {

using wire::CmAttribute;
using Events = std::vector<uint32_t>;

constexpr uint32_t requested = RDMADEV_CM_EVENT_CONNECT_REQUEST;
constexpr uint32_t replied = RDMADEV_CM_EVENT_CONNECT_RESPONSE;
constexpr uint32_t established = RDMADEV_CM_EVENT_ESTABLISHED;
constexpr uint32_t rejected = RDMADEV_CM_EVENT_REJECTED;
constexpr uint32_t unreachable = RDMADEV_CM_EVENT_UNREACHABLE;
constexpr uint32_t disconnected = RDMADEV_CM_EVENT_DISCONNECTED;
constexpr uint32_t waited = RDMADEV_CM_EVENT_TIMEWAIT_EXIT;

class Protocol : public testing::Test, protected Network {
 protected:
  void lose_first(CmAttribute attribute) {
    cable.loses = [attribute, lost = false](const Packet& packet) mutable {
      return attribute_of(packet.mad) == attribute && !std::exchange(lost, true);
    };
  }
  void cut_cable() {
    cable.loses = [](const Packet&) { return true; };
  }
  size_t sent(CmAttribute attribute) const {
    return std::ranges::count(cable.sent, attribute,
                              [](const Packet& packet) { return attribute_of(packet.mad); });
  }

  void request(uint32_t qpn = 10) {
    client = &a.connect(b.lid, qpn);
    await([&] {
      return !b.applications.empty() && b.applications.back().is_in(State::request_received);
    });
    server = &b.applications.back();
  }
  void complete() {
    b.accept(*server, 20);
    await([&] { return client->is_in(State::reply_received); });
    a.protocol->establish(*client->connection, cable.now);
    await([&] { return server->is_in(State::established); });
  }
  void await(const std::function<bool()>& condition) {
    for (const Time end = cable.now + 200s; !condition(); pass(50ms)) {
      if (cable.now > end) {
        throw std::runtime_error("it never happened");
      }
    }
  }

  Application* client = nullptr;
  Application* server = nullptr;
};

class OneLoss : public Protocol, public testing::WithParamInterface<CmAttribute> {};

TEST_P(OneLoss, ChangesNoEvent) {
  lose_first(GetParam());
  request();
  complete();
  a.protocol->disconnect(*client->connection, cable.now);
  await([&] { return server->is_in(State::disconnect_received); });
  b.protocol->disconnect(*server->connection, cable.now);
  pass(10s);
  EXPECT_EQ(client->events, (Events{replied, disconnected, waited}));
  EXPECT_EQ(server->events, (Events{requested, established, disconnected, waited}));
  EXPECT_EQ(a.protocol->counters().timeouts + b.protocol->counters().timeouts, 0U);
  EXPECT_GE(sent(GetParam()), 2U);
}

INSTANTIATE_TEST_SUITE_P(, OneLoss,
                         testing::Values(CmAttribute::req, CmAttribute::rep, CmAttribute::rtu,
                                         CmAttribute::dreq, CmAttribute::drep));

TEST_F(Protocol, ADeadServerIsUnreachableAfterSixteenTries) {
  cut_cable();
  client = &a.connect(b.lid, 10);
  pass(60s);
  EXPECT_EQ(client->events, Events{unreachable});
  EXPECT_EQ(sent(CmAttribute::req), 16U);
  EXPECT_LT(client->heard_at, Time{18s});
  EXPECT_TRUE(client->qp_stopped);
}

TEST_F(Protocol, ADeadClientEndsAnAcceptAndADisconnect) {
  request();
  complete();
  Application* const first = server;
  request(11);
  cut_cable();
  b.accept(*server, 21);
  b.protocol->disconnect(*first->connection, cable.now);
  pass(18s);
  EXPECT_EQ(server->events, (Events{requested, unreachable}));
  EXPECT_EQ(first->events, (Events{requested, established, disconnected}));
  EXPECT_EQ(first->status, -ETIMEDOUT);
}

TEST_F(Protocol, AnMraLetsEitherEndTakeAMinute) {
  request();
  pass(60s);
  EXPECT_EQ(sent(CmAttribute::req), 2U);
  b.accept(*server, 20);
  pass(60s);
  EXPECT_EQ(sent(CmAttribute::mra), 2U);
  a.protocol->establish(*client->connection, cable.now);
  pass(1s);
  EXPECT_EQ(server->events, (Events{requested, established}));
}

TEST_F(Protocol, AClientThatIsOnlyReadyingItsQpSendsNoMra) {
  request();
  client->readies_qp = true;
  lose_first(CmAttribute::rtu);
  b.accept(*server, 20);
  await([&] { return sent(CmAttribute::rep) == 2; });
  pass(10ms);
  EXPECT_EQ(sent(CmAttribute::mra), 0U);
  a.protocol->establish(*client->connection, cable.now);
  pass(10s);
  EXPECT_EQ(server->events, (Events{requested, established}));
}

TEST_F(Protocol, AServerThatNeverDecidesCannotHoldTheClient) {
  request();
  pass(90s);
  EXPECT_EQ(client->events, Events{unreachable});
  EXPECT_EQ(server->events, (Events{requested, rejected}));
  EXPECT_EQ(server->status, RDMADEV_CM_REJECT_TIMEOUT);
}

TEST_F(Protocol, ALostRejectIsRepeatedAfterItsIdHasGone) {
  lose_first(CmAttribute::rej);
  request();
  b.release(*server);
  pass(10s);
  EXPECT_EQ(client->status, RDMADEV_CM_REJECT_CONSUMER);
  EXPECT_EQ(b.applications.size(), 1U);
  EXPECT_EQ(b.protocol->size(), 0U);
}

TEST_F(Protocol, ARestartedClientConnectsAtItsFirstTry) {
  request();
  complete();
  const Application* const old = server;
  a.restart();
  request();
  complete();
  EXPECT_EQ(client->events, Events{replied});
  EXPECT_EQ(old->events, (Events{requested, established, disconnected}));
  EXPECT_TRUE(old->qp_stopped);
}

TEST_F(Protocol, ARestartedServerIsAcceptedAtItsFirstReply) {
  request();
  complete();
  const Application* const old = client;
  b.restart();
  request(11);
  complete();
  pass(500ms);
  EXPECT_EQ(client->events, Events{replied});
  EXPECT_EQ(old->events, (Events{replied, disconnected}));
  EXPECT_TRUE(old->qp_stopped);
}

TEST_F(Protocol, ALateCopyOfTheRequestMakesNoSecondConnection) {
  request();
  complete();
  const Packet copy = cable.sent.front();
  deliver(copy);
  a.release(*client);
  pass(100ms);
  b.release(*server);
  deliver(copy);
  EXPECT_EQ(b.applications.size(), 1U);
}

TEST_F(Protocol, OnlyThePeersPortCanEndAConnection) {
  request();
  complete();
  cut_cable();
  a.protocol->disconnect(*client->connection, cable.now);
  Packet forged = cable.sent.back();
  forged.from = 3;
  deliver(forged);
  EXPECT_TRUE(server->is_in(State::established));
  forged.from = a.lid;
  deliver(forged);
  EXPECT_TRUE(server->is_in(State::disconnect_received));
}

TEST_F(Protocol, WhatLingersIsLimitedAndGoes) {
  cut_cable();
  for (uint32_t qpn = 1; qpn < cm::Protocol::max_lingering + 1000; ++qpn) {
    a.release(a.connect(b.lid, qpn));
  }
  EXPECT_EQ(a.protocol->size(), cm::Protocol::max_lingering);
  pass(3s);
  EXPECT_EQ(a.protocol->size(), 0U);
}

// Applications that do anything allowed at any time, on a network that does its worst.
class Chaos : public Network {
 public:
  Chaos(uint64_t seed, bool damaging) : Network(seed), damaging_(damaging) {
    cable.loses = [this](const Packet&) { return cable.chance(20); };
    cable.duplication = 20;
    cable.jitter = 1500ms;
    b.mtu = 1024;
  }

  void run() {
    for (int turn = 0; turn < 400; ++turn) {
      act(a, b);
      act(b, a);
      if (damaging_ && !cable.sent.empty()) {
        Packet packet = cable.sent[cable.random() % cable.sent.size()];
        packet.mad[16 + cable.random() % 100] = static_cast<std::byte>(cable.random() % 32);
        deliver(packet);
      }
      pass(50ms);
    }
    pass(400s);
  }

  // Late requests make new applications, so this repeats until none comes.
  void release_all() {
    for (bool released = true; std::exchange(released, false); pass(320s)) {
      for (Node* node : {&a, &b}) {
        for (Application& application : node->applications) {
          if (application.connection != nullptr) {
            node->release(application);
            released = true;
          }
        }
      }
    }
  }

 private:
  void act(Node& node, const Node& peer) {
    // Few QP numbers, so that some connections are stale.
    const auto qpn = static_cast<uint32_t>(1 + cable.random() % 200);
    if (cable.chance(10)) {
      node.connect(peer.lid, qpn, cable.chance(90) ? served : served + 1);
    }
    if (cable.random() % 2000 == 0) {
      node.restart();
    }
    for (Application& application : node.applications) {
      if (application.connection != nullptr && cable.chance(10)) {
        advance(node, application, qpn);
      }
    }
  }

  void advance(Node& node, Application& application, uint32_t qpn) {
    Connection& connection = *application.connection;
    const bool deciding =
        application.is_in(State::request_received) || application.is_in(State::reply_received);
    if (cable.chance(3)) {
      node.release(application);
    } else if (deciding && cable.chance(10)) {
      node.protocol->reject(connection, wire::CmReason::consumer, {}, cable.now);
    } else if (application.is_in(State::request_received)) {
      node.accept(application, qpn);
    } else if (deciding) {
      node.protocol->establish(connection, cable.now);
    } else if (!application.is_in(State::request_sent) && cable.chance(15)) {
      node.protocol->disconnect(connection, cable.now);
    }
  }

  bool damaging_;
};

bool is_a_story(const Events& events) {
  const std::vector<Events> stories{
      {rejected},
      {unreachable},
      {replied, rejected},
      {replied, disconnected, waited},
      {requested, rejected},
      {requested, unreachable},
      {requested, disconnected, waited},
      {requested, established, disconnected, waited},
  };
  return std::ranges::any_of(stories, [&](const Events& story) {
    return std::ranges::mismatch(events, story).in1 == events.end();
  });
}

// Returns how many connections stand at both ends.
unsigned check_applications(const Node& node, const Node& peer, bool damaged) {
  unsigned pairs = 0;
  for (const Application& application : node.applications) {
    EXPECT_TRUE(is_a_story(application.events)) << testing::PrintToString(application.events);
    for (const State waiting :
         {State::request_sent, State::reply_sent, State::disconnect_sent, State::timewait}) {
      EXPECT_FALSE(application.is_in(waiting));
    }
    for (const Application& other : peer.applications) {
      if (!damaged && application.is_in(State::established) && other.is_in(State::established) &&
          application.connection->remote.comm_id == other.connection->local.comm_id) {
        const Terms& here = *application.connection;
        const Terms& there = *other.connection;
        EXPECT_EQ(
            std::tuple(here.remote.qpn, here.remote.psn, here.local.comm_id, here.route.mtu),
            std::tuple(there.local.qpn, there.local.psn, there.remote.comm_id, there.route.mtu));
        ++pairs;
      }
    }
  }
  return pairs;
}

TEST(Simulation, EveryWaitEndsEndsAgreeAndNothingIsLeft) {
  unsigned pairs = 0;
  for (uint64_t seed = 1; seed <= 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const bool damaging = seed % 3 == 0;
    Chaos chaos{seed, damaging};
    chaos.run();
    pairs += check_applications(chaos.a, chaos.b, damaging);
    pairs += check_applications(chaos.b, chaos.a, damaging);
    chaos.release_all();
    EXPECT_EQ(chaos.a.protocol->size() + chaos.b.protocol->size(), 0U);
  }
  EXPECT_GT(pairs, 100U);
}

TEST(Simulation, ASeedReplaysEveryByte) {
  const auto messages = [](uint64_t seed) {
    Chaos chaos{seed, false};
    chaos.run();
    std::vector<MadBytes> all;
    std::ranges::transform(chaos.cable.sent, std::back_inserter(all), &Packet::mad);
    return all;
  };
  EXPECT_TRUE(messages(7) == messages(7));
  EXPECT_FALSE(messages(7) == messages(8));
}

}  // namespace
}  // namespace rdmadev::cm::simulation
