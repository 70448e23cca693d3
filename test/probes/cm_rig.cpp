#include "test/probes/cm_rig.hpp"

#include <arpa/inet.h>

#include <array>
#include <cstring>
#include <stdexcept>

#include "test/probes/rig.hpp"

namespace probe::cm {

Address::Address(const std::string& ip, in_port_t port) {
  auto& ipv4 = reinterpret_cast<sockaddr_in&>(storage);
  auto& ipv6 = reinterpret_cast<sockaddr_in6&>(storage);
  const bool is_ipv6 = ip.find(':') != std::string::npos;
  storage.ss_family = is_ipv6 ? AF_INET6 : AF_INET;
  ipv4.sin_port = port;
  void* const host = is_ipv6 ? static_cast<void*>(&ipv6.sin6_addr) : &ipv4.sin_addr;
  must(inet_pton(storage.ss_family, ip.c_str(), host) == 1 ? 0 : EINVAL);
}

std::string own_ip() {
  needs(!is_infiniband(), "Ethernet");
  const ibv_gid gid = own_gid();
  std::array<char, INET_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET, &gid.raw[12], text.data(), text.size());
}

std::string describe(const sockaddr* address) {
  if (address == nullptr || address->sa_family == AF_UNSPEC) {
    return address == nullptr ? "null" : "unset";
  }
  const auto* const ipv4 = reinterpret_cast<const sockaddr_in*>(address);
  const auto* const ipv6 = reinterpret_cast<const sockaddr_in6*>(address);
  const void* const host =
      address->sa_family == AF_INET ? static_cast<const void*>(&ipv4->sin_addr) : &ipv6->sin6_addr;
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(address->sa_family, host, text.data(), text.size());
  return (text.data() == own_ip() ? "own" : std::string{text.data()}) +
         (ipv4->sin_port != 0 ? " with a port" : "");
}

std::string describe(rdma_cm_id* id) {
  return "from " + describe(rdma_get_local_addr(id)) + " to " + describe(rdma_get_peer_addr(id)) +
         (id->verbs != nullptr ? ", on a device" : "") + (id->pd != nullptr ? ", with a PD" : "") +
         ", port " + std::to_string(id->port_num) + ", paths " +
         std::to_string(id->route.num_paths);
}

std::string describe(const rdma_cm_event& event) {
  const rdma_conn_param& param = event.param.conn;
  std::string text = rdma_event_str(event.event) + (" " + std::to_string(event.status));
  if (const auto* const data = static_cast<const char*>(param.private_data)) {
    text += ", " + std::to_string(param.private_data_len) + " bytes '" +
            std::string{data, strnlen(data, param.private_data_len)} + "'";
  }
  return text;
}

std::string describe(const rdma_conn_param& param) {
  return "responder " + std::to_string(param.responder_resources) + " initiator " +
         std::to_string(param.initiator_depth) + " retries " + std::to_string(param.retry_count) +
         " RNR retries " + std::to_string(param.rnr_retry_count) + " SRQ " +
         std::to_string(param.srq);
}

Channel::~Channel() {
  while (!ids_.empty()) {
    destroy(ids_.back());
  }
  rdma_destroy_event_channel(handle);
}

rdma_cm_id* Channel::make_id(rdma_port_space space) {
  rdma_cm_id* id = nullptr;
  must(rdma_create_id(handle, &id, this, space));
  return ids_.emplace_back(id);
}

rdma_cm_id* Channel::bound_id(const std::string& ip, rdma_port_space space) {
  rdma_cm_id* const id = make_id(space);
  must(rdma_bind_addr(id, Address{ip}.get()));
  return id;
}

rdma_cm_id* Channel::listener(rdma_port_space space, int backlog) {
  rdma_cm_id* const id = bound_id(own_ip(), space);
  must(rdma_listen(id, backlog));
  return id;
}

rdma_cm_id* Channel::resolve_address(rdma_cm_id* id, in_port_t port) {
  must(rdma_resolve_addr(id, Address{own_ip()}.get(), Address{own_ip(), port}.get(), timeout_ms));
  return expect(RDMA_CM_EVENT_ADDR_RESOLVED);
}

rdma_cm_id* Channel::resolve_route(rdma_cm_id* id, in_port_t port) {
  must(rdma_resolve_route(resolve_address(id, port), timeout_ms));
  return expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

rdma_cm_id* Channel::client_of(rdma_cm_id* server) {
  return resolve_route(make_id(server->ps), rdma_get_src_port(server));
}

void Channel::destroy(rdma_cm_id* id) {
  std::erase(ids_, id);
  rdma_destroy_ep(id);
}

std::string Channel::next() {
  last = {};
  return eventually([&] { return is_readable(handle->fd); }) ? next_if_any() : "none";
}

std::string Channel::next_if_any() {
  if (!soon([&] { return is_readable(handle->fd); })) {
    return "none";
  }
  rdma_cm_event* event = nullptr;
  must(rdma_get_cm_event(handle, &event));
  last = *event;
  if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
    ids_.push_back(event->id);
  }
  std::string text = describe(*event);
  must(rdma_ack_cm_event(event));
  return text;
}

rdma_cm_id* Channel::expect(rdma_cm_event_type type) {
  if (const std::string found = next(); last.id == nullptr || last.event != type) {
    throw std::runtime_error(found + " in place of " + rdma_event_str(type));
  }
  return last.id;
}

ibv_qp_init_attr small_qp(ibv_qp_type type) {
  return {.cap = {4, 4, 2, 2}, .qp_type = type, .sq_sig_all = 1};
}

rdma_cm_id* with_qp(rdma_cm_id* id) {
  ibv_qp_init_attr attr = small_qp(id->qp_type);
  const int result = rdma_create_qp(id, nullptr, &attr);
  needs(result == 0 || errno != EOPNOTSUPP, "UD");
  must(result);
  return id;
}

std::string qp_state(rdma_cm_id* id) { return state_of(id->qp); }

void Link::request(rdma_conn_param* param) {
  client = with_qp(client != nullptr ? client : clients.client_of(listener));
  must(rdma_connect(client, param));
  server = with_qp(servers.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
}

void Link::accept(rdma_conn_param* param) {
  must(rdma_accept(server, param));
  clients.expect(RDMA_CM_EVENT_ESTABLISHED);
  servers.expect(RDMA_CM_EVENT_ESTABLISHED);
}

}  // namespace probe::cm
