// The connection manager's messages, in every state.
#include "test/cm/network.hpp"
#include "test/fuzz/editor.hpp"

namespace fuzz {
namespace {

using namespace rdmadev::cm;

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
    node.engine->reject(connection, rdmadev::wire::CmReason::consumer, {}, now);
  } else if (application.is_in(State::request_received)) {
    node.accept(application, 77 + choice / 8);
  } else if (application.is_in(State::reply_received)) {
    node.engine->establish(connection, now);
  } else if (application.is_in(State::established) ||
             application.is_in(State::disconnect_received)) {
    node.engine->disconnect(connection, now);
  }
}

}  // namespace

void connections(Editor& editor) {
  using namespace std::chrono_literals;
  simulation::Network network;
  simulation::Cable& cable = network.cable;
  const auto pass = [&](rdmadev::Duration time) {
    for (cable.now += time;
         network.a.engine->step(cable.now) || network.b.engine->step(cable.now);) {
    }
  };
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
  insist(network.a.engine->size() + network.b.engine->size() == 0, "a connection has leaked");
}

}  // namespace fuzz
