// Small programs on librdmacm, which test_connections.py starts under rdmadev-run.
#include <unistd.h>

#include <map>

#include "test/compat/cm_rig.hpp"

namespace compat_test {
namespace {

constexpr uint16_t service = 7000;

void say(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

// Accepts for ever, and counts its connections aloud. No connection has a real QP.
void serve(int /*count*/) {
  rdma_event_channel* const channel = made(rdma_create_event_channel());
  listen_on(channel, htons(service));
  std::map<rdma_cm_event_type, uint32_t> seen;
  for (rdma_cm_event* event = nullptr; rdma_get_cm_event(channel, &event) == 0;) {
    rdma_conn_param param{.qp_num = ++seen[event->event]};
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      done(rdma_accept(event->id, &param));
    }
    say(std::string{rdma_event_str(event->event)} + " " + std::to_string(param.qp_num) + ".");
    done(rdma_ack_cm_event(event));
  }
}

std::vector<rdma_cm_id*> connect_all(int count) {
  rdma_event_channel* const channel = made(rdma_create_event_channel());
  std::vector<rdma_cm_id*> ids;
  while (std::ssize(ids) < count) {
    ids.push_back(route_to(channel, htons(service)));
    rdma_conn_param param{.qp_num = static_cast<uint32_t>(ids.size())};
    done(rdma_connect(ids.back(), &param));
    done(rdma_establish(expect(channel, RDMA_CM_EVENT_CONNECT_RESPONSE)));
  }
  return ids;
}

void connect_and_exit(int count) { connect_all(count); }

void connect_and_destroy(int count) {
  for (rdma_cm_id* const id : connect_all(count)) {
    done(rdma_destroy_id(id));
  }
}

void connect_and_wait(int count) {
  connect_all(count);
  pause();
}

// Its device answers ARP meanwhile.
void idle(int /*count*/) {
  rdma_free_devices(made(rdma_get_devices(nullptr)));
  say("idle");
  pause();
}

// Its device must be set to crash at a later ibv_alloc_pd().
void lose_the_device(int /*count*/) {
  rdma_event_channel* const channel = made(rdma_create_event_channel());
  rdma_cm_id* const listener = listen_on(channel, htons(service));
  await([&] { return ibv_alloc_pd(listener->verbs) == nullptr; });
  done(rdma_destroy_id(expect(channel, RDMA_CM_EVENT_DEVICE_REMOVAL)));
  rdma_destroy_event_channel(channel);
}

}  // namespace
}  // namespace compat_test

int main(int argc, char** argv) try {
  using namespace compat_test;
  const std::map<std::string, void (*)(int)> programs{{"serve", serve},
                                                      {"connect_and_exit", connect_and_exit},
                                                      {"connect_and_destroy", connect_and_destroy},
                                                      {"connect_and_wait", connect_and_wait},
                                                      {"idle", idle},
                                                      {"lose_the_device", lose_the_device}};
  programs.at(argc > 1 ? argv[1] : "")(argc > 2 ? std::stoi(argv[2]) : 1);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
