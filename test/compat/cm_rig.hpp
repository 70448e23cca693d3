// Steps of librdmacm that several tests take. The server is at 192.0.2.1.
#pragma once

#include <rdma/rdma_cma.h>

#include "test/compat/rig.hpp"

namespace compat_test {

inline constexpr int resolve_timeout_ms = 60'000;

// Ports are big-endian.
inline sockaddr_in server_address(in_port_t port) {
  return {.sin_family = AF_INET, .sin_port = port, .sin_addr = {htonl(0xc0000201)}};
}

// Takes the next event, which must be of this type, and gives its id.
inline rdma_cm_id* expect(rdma_event_channel* channel, rdma_cm_event_type type) {
  rdma_cm_event* event = nullptr;
  done(is_readable(channel->fd) ? rdma_get_cm_event(channel, &event) : ETIMEDOUT);
  const rdma_cm_event copy = *event;
  done(rdma_ack_cm_event(event));
  if (copy.event == RDMA_CM_EVENT_TIMEWAIT_EXIT && type != copy.event) {
    return expect(channel, type);
  }
  if (copy.event != type) {
    throw std::runtime_error(std::string{rdma_event_str(copy.event)} + " with status " +
                             std::to_string(copy.status) + ", not " + rdma_event_str(type));
  }
  return copy.id;
}

inline rdma_cm_id* listen_on(rdma_event_channel* channel, in_port_t port) {
  rdma_cm_id* id = nullptr;
  sockaddr_in own = server_address(port);
  done(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP));
  done(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&own)));
  done(rdma_listen(id, 0));
  return id;
}

// Gives an id that is ready to connect.
inline rdma_cm_id* route_to(rdma_event_channel* channel, in_port_t port) {
  rdma_cm_id* id = nullptr;
  sockaddr_in peer = server_address(port);
  done(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP));
  done(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&peer), resolve_timeout_ms));
  expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
  done(rdma_resolve_route(id, resolve_timeout_ms));
  expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
  return id;
}

}  // namespace compat_test
