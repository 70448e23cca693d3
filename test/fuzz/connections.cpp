// The connection manager's messages, in every state.
#include <netinet/in.h>

#include "lib/cm/messages.hpp"
#include "lib/cm/ports.hpp"
#include "test/cm/network.hpp"
#include "test/fuzz/editor.hpp"

namespace fuzz {
namespace {

using namespace rdmadev::cm;

constexpr uint16_t listeners_port = 7471;

void act(Editor& editor, simulation::Node& node, simulation::Application& application,
         rdmadev::Time now) {
  const uint8_t choice = editor.take();
  if (application.connection == nullptr || choice % 8 == 7) {
    return;
  }
  Connection& connection = *application.connection;
  const bool may_answer =
      application.is_in(State::request_received) || application.is_in(State::reply_received);
  if (choice % 8 == 6) {
    node.release(application);
  } else if (choice % 8 == 5 && may_answer) {
    node.protocol->reject(connection, rdmadev::wire::CmReason::consumer, {}, now);
  } else if (application.is_in(State::request_received)) {
    node.accept(application, 77 + choice / 8);
  } else if (application.is_in(State::reply_received)) {
    node.protocol->establish(connection, now);
  } else if (application.is_in(State::established) ||
             application.is_in(State::disconnect_received)) {
    node.protocol->disconnect(connection, now);
  }
}

// The protocol instances above leave the IP header in a request's private data to a device's
// manager.
void offer_to_a_listener(Editor& editor, rdmadev::MadBytes request) {
  static rdmadev_cm_channel* channel = nullptr;
  static rdmadev_device* const device = [] {
    rdmadev_device* opened = nullptr;
    rdmadev_cm_id* listener = nullptr;
    const sockaddr_in any{.sin_family = AF_INET, .sin_port = htons(listeners_port)};
    insist(rdmadev_open("emu_mlx5,ip=192.0.2.1/24", &opened) == 0 &&
               rdmadev_cm_create_channel(opened, &channel) == 0 &&
               rdmadev_cm_create_id(channel, RDMADEV_CM_PS_TCP, nullptr, &listener) == 0 &&
               rdmadev_cm_bind(listener, reinterpret_cast<const sockaddr*>(&any)) == 0 &&
               rdmadev_cm_listen(listener, 0) == 0,
           rdmadev_error());
    return opened;
  }();
  using rdmadev::wire::CmIpHeader;
  using rdmadev::wire::CmReq;
  static uint32_t requests = 0;
  const auto fields = body<CmReq>(request);
  fields.set(CmReq::local_comm_id, ++requests).set(CmReq::local_qpn, requests);
  fields.set(CmReq::mtu, 1);  // 256 bytes, which any port takes
  rdmadev::View<CmIpHeader>{fields.at(CmReq::private_data).data()}.set(CmIpHeader::ip_version, 4);
  editor.edit(std::span<std::byte>{request}.last(CmReq::size_bytes));

  static rdmadev_mad_agent* agent = nullptr;
  const rdmadev_mad_agent_attr attr{.size = sizeof attr, .mgmt_class = 7, .class_version = 2};
  const iovec piece{request.data(), request.size()};
  rdmadev_mad_send_attr send{.size = sizeof send, .iov = &piece, .iov_count = 1};
  insist((agent != nullptr || rdmadev_mad_register(device, &attr, &agent) == 0) &&
             rdmadev_query_gid(device, 0, &send.to.path.dgid) == 0 &&
             rdmadev_mad_send(agent, &send) == 0,
         rdmadev_error());
  bool is_admitted = false;
  for (int step = 0; step < 8; ++step) {
    if (rdmadev_mad_event sent; rdmadev_mad_poll(agent, &sent, 1) == 1) {
      rdmadev_mad_free(sent.message);
    }
    if (rdmadev_cm_event event; rdmadev_cm_get_event(channel, &event) == 0) {
      is_admitted = rdmadev_cm_destroy_id(event.id) == 0;
    }
  }
  insist(is_admitted || requests > 1 || !editor.is_spent(), "an untouched request is not admitted");
}

}  // namespace

void connections(Editor& editor) {
  using namespace std::chrono_literals;
  simulation::Network network;
  simulation::Cable& cable = network.cable;
  const auto pass = [&](rdmadev::Duration time) {
    for (cable.now += time;
         network.a.protocol->step(cable.now) || network.b.protocol->step(cable.now);) {
    }
  };
  if (editor.take() < 64) {
    network.a.connect(network.b.lid, 10, service_id_of(RDMADEV_CM_PS_TCP, listeners_port));
    return offer_to_a_listener(editor, cable.sent.front().mad);
  }
  network.a.connect(network.b.lid, 10);
  network.b.connect(network.a.lid, 11);
  for (int round = 0; round < 8; ++round, pass(editor.take() * 20ms)) {
    for (auto [due, packet] : std::exchange(cable.flying, {})) {
      for (int copies = editor.chooses() ? editor.take() % 4 : 1; copies > 0; --copies) {
        editor.edit(std::span<std::byte>{packet.mad});
        network.deliver(packet);
      }
    }
    for (simulation::Node* node : {&network.a, &network.b}) {
      for (simulation::Application& application : node->applications) {
        act(editor, *node, application, cable.now);
      }
    }
  }
  for (simulation::Node* node : {&network.a, &network.b}) {
    for (simulation::Application& application : node->applications) {
      if (application.connection != nullptr) {
        node->release(application);
      }
    }
  }
  for (int turn = 0; turn < 20; ++turn) {
    pass(100s);
  }
  insist(network.a.protocol->size() + network.b.protocol->size() == 0, "a connection has leaked");
}

}  // namespace fuzz
