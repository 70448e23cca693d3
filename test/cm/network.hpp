// CM protocol instances on a simulated network, with a clock of its own. A seed decides all that
// happens.
#pragma once

#include <deque>
#include <memory>
#include <random>

#include "lib/cm/protocol.hpp"

namespace rdmadev::cm::simulation {

using namespace std::chrono_literals;

inline constexpr uint64_t served = 1;

struct Application final : Owner {
  void on_event(const ConnectionEvent& raised, Time now) override {
    events.push_back(raised.type);
    status = raised.status;
    heard_at = now;
  }
  void stop_qp() override { qp_stopped = true; }
  bool is_moving_qp_to_rts() const override { return readies_qp; }

  bool is_in(State state) const { return connection != nullptr && connection->state == state; }

  Connection* connection = nullptr;
  std::vector<uint32_t> events;
  int status = 0;
  Time heard_at;
  bool qp_stopped = false;
  bool readies_qp = false;
};

struct Packet {
  MadBytes mad;
  uint16_t from;
  uint16_t to;
};

struct Cable {
  void carry(const Packet& packet) {
    sent.push_back(packet);
    if (loses && loses(packet)) {
      return;
    }
    do {
      flying.emplace(now + 1ms + Duration{random() % (jitter.count() + 1)}, packet);
    } while (chance(duplication));
  }
  bool chance(unsigned percent) { return random() % 100 < percent; }

  std::mt19937_64 random;
  Time now{};
  std::function<bool(const Packet&)> loses{};
  unsigned duplication = 0;  // per cent
  Duration jitter{};
  std::multimap<Time, Packet> flying{};
  std::vector<Packet> sent{};
};

// A port, named by its LID.
class Node final : public Surroundings {
 public:
  Node(Cable& cable, uint16_t own_lid) : lid(own_lid), cable_(cable) {}

  Application& connect(uint16_t peer, uint32_t qpn, uint64_t service = served) {
    Application& client = applications.emplace_back();
    const Terms terms{.service_id = service,
                      .route = {.peer = {.path = {.dlid = peer}}, .mtu = 4096},
                      .local = {.qpn = qpn},
                      .ack_timeout = 17,
                      .response_timeout = 18,
                      .max_retries = 15};
    client.connection = &protocol->connect(terms, client, {}, cable_.now);
    return client;
  }
  void accept(Application& server, uint32_t qpn) {
    server.connection->local.qpn = qpn;
    protocol->accept(*server.connection, {}, cable_.now);
  }
  void release(Application& application) {
    protocol->release(*std::exchange(application.connection, nullptr), cable_.now);
  }
  // The process dies and starts again, on the same card.
  void restart() {
    for (Application& application : applications) {
      application.connection = nullptr;
    }
    protocol = std::make_unique<Protocol>(*this, lid);
  }

  void send(const MadBytes& mad, const rdmadev_mad_address& to) override {
    cable_.carry({mad, lid, to.path.dlid});
  }
  uint32_t random() override { return cable_.random(); }
  Admission admit(Connection& request, Bytes /*private_data*/) override {
    if (request.service_id != served) {
      return {Admission::no_listener};
    }
    if (request.route.mtu > mtu) {
      return {Admission::mtu_too_large, mtu};
    }
    Application& server = applications.emplace_back();
    server.connection = &request;
    server.events = {RDMADEV_CM_EVENT_CONNECT_REQUEST};
    request.owner = &server;
    return {Admission::admitted};
  }

  const uint16_t lid;
  uint32_t mtu = 4096;
  std::unique_ptr<Protocol> protocol = std::make_unique<Protocol>(*this, lid);
  std::deque<Application> applications;

 private:
  Cable& cable_;
};

struct Network {
  explicit Network(uint64_t seed = 1) : cable{std::mt19937_64{seed}} {}

  void deliver(const Packet& packet) {
    (packet.to == a.lid ? a : b)
        .protocol->receive(packet.mad, {.path = {.dlid = packet.from}}, cable.now);
  }

  void pass(Duration time) {
    for (const Time end = cable.now + time; cable.now < end;) {
      cable.now += 50ms;
      while (!cable.flying.empty() && cable.flying.begin()->first <= cable.now) {
        deliver(cable.flying.extract(cable.flying.begin()).mapped());
      }
      while (a.protocol->step(cable.now) || b.protocol->step(cable.now)) {
      }
    }
  }

  Cable cable;
  Node a{cable, 1};
  Node b{cable, 2};
};

}  // namespace rdmadev::cm::simulation
