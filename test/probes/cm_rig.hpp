// What the probes of librdmacm start from: addresses, channels, and ids that reach their own port.
#pragma once

#include <rdma/rdma_cma.h>

#include <vector>

#include "test/probes/probe.hpp"

namespace probe::cm {

inline constexpr int timeout_ms = 5000;

// Ports are big-endian.
struct Address {
  explicit Address(const std::string& ip, in_port_t port = 0);
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }

  sockaddr_storage storage{};
};

// The device's IPv4 address. It ends the probe on InfiniBand, where Linux would need IPoIB.
std::string own_ip();
// Says "own" for the device's address, and only whether there is a port.
std::string describe(const sockaddr* address);
// Its addresses, and whether it is tied to a device.
std::string describe(rdma_cm_id* id);
// Its name and status, and the private data.
std::string describe(const rdma_cm_event& event);
// Without the QP's number.
std::string describe(const rdma_conn_param& param);

// It destroys its ids, with their queues.
class Channel {
 public:
  Channel() = default;
  Channel(const Channel&) = delete;
  ~Channel();

  rdma_cm_id* make_id(rdma_port_space space = RDMA_PS_TCP);
  rdma_cm_id* bound_id(const std::string& ip, rdma_port_space space = RDMA_PS_TCP);
  rdma_cm_id* listener(rdma_port_space space = RDMA_PS_TCP, int backlog = 0);
  // These take an id to ADDR_RESOLVED and to ROUTE_RESOLVED, for a port of the device itself.
  rdma_cm_id* resolve_address(rdma_cm_id* id, in_port_t port);
  rdma_cm_id* resolve_route(rdma_cm_id* id, in_port_t port);
  rdma_cm_id* client_of(rdma_cm_id* server);
  void destroy(rdma_cm_id* id);

  // Waits for an event and describes it. It has been acknowledged, and `last` is its copy.
  std::string next();
  // The same, for an event that should not come.
  std::string next_if_any();
  // Ends the probe if the next event is another.
  rdma_cm_id* expect(rdma_cm_event_type type);

  rdma_event_channel* const handle = must(rdma_create_event_channel());
  rdma_cm_event last{};

 private:
  std::vector<rdma_cm_id*> ids_;
};

// A small QP, with CQs of the id's own.
ibv_qp_init_attr small_qp(ibv_qp_type type = IBV_QPT_RC);
rdma_cm_id* with_qp(rdma_cm_id* id);
std::string qp_state(rdma_cm_id* id);

// A client and a server, each with a QP and a channel.
struct Link {
  // Up to the server's CONNECT_REQUEST. `client` may have been resolved already.
  void request(rdma_conn_param* param = nullptr);
  // Up to ESTABLISHED at both ends.
  void accept(rdma_conn_param* param = nullptr);

  Channel clients;
  Channel servers;
  rdma_cm_id* listener = servers.listener();
  rdma_cm_id* client = nullptr;
  rdma_cm_id* server = nullptr;
};

template <class T>
int set_option(rdma_cm_id* id, int option, T value) {
  return rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof value);
}

}  // namespace probe::cm
