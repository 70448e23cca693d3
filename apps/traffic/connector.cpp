// The client's and the server's steps in a handshake.
#include "apps/traffic/connector.hpp"

#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace traffic {
namespace {

// IPv4 addresses take this form too, as they do in a GID.
sockaddr_in6 socket_address(const std::array<uint8_t, 16>& gid, uint16_t port) {
  return {
      .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = std::bit_cast<in6_addr>(gid)};
}

[[noreturn]] void fail_on(const rdmadev_cm_event& event) {
  fail("a connection ended with {}: {}", rdmadev_cm_event_str(event.type),
       event.status < 0 ? std::strerror(-event.status)
                        : fmt::format("the peer gave reason {}", event.status));
}

}  // namespace

Connector::Connector(const Setting& setting, Owner& owner, uint32_t access)
    : workload_(setting.workload), mtu_(setting.mtu), access_(access), owner_(owner) {
  channel_ = rdmadev::cm_create_channel(setting.device->handle());
  if (setting.role == Role::server) {
    own_ = {std::to_array(setting.device->gid().raw), listen(false),
            workload_.ud ? listen(true) : uint16_t{0}};
  }
}

rdmadev::CmId Connector::create_id(bool datagram, Call* call) {
  // A lost message should cost little, yet a peer that is busy for seconds is not dead.
  const unsigned response_timeout = std::clamp(workload_.qp_timeout, 16U, 22U);
  rdmadev::CmId made =
      rdmadev::cm_create_id(channel_.get(), datagram ? RDMADEV_CM_PS_UDP : RDMADEV_CM_PS_TCP, call);
  rdmadev_cm_id* const id = made.get();
  check(rdmadev_cm_set_option(id, RDMADEV_CM_OPT_MAX_MTU, mtu_));
  if (workload_.tos != 0) {
    check(rdmadev_cm_set_option(id, RDMADEV_CM_OPT_TOS, workload_.tos));
  }
  check(rdmadev_cm_set_option(id, RDMADEV_CM_OPT_ACK_TIMEOUT, workload_.qp_timeout));
  check(rdmadev_cm_set_option(id, RDMADEV_CM_OPT_RESPONSE_TIMEOUT, response_timeout));
  check(rdmadev_cm_set_option(id, RDMADEV_CM_OPT_MIN_RNR_TIMER, workload_.rnr_timer));
  return made;
}

uint16_t Connector::listen(bool datagram) {
  constexpr uint32_t deepest = 4096;
  rdmadev_cm_id* const id = listeners_.emplace_back(create_id(datagram, nullptr)).get();
  check(rdmadev_cm_listen(id, deepest));
  const rdmadev_cm_info info = app::query(rdmadev_cm_query, id);
  return ntohs(reinterpret_cast<const sockaddr_in6&>(info.local).sin6_port);
}

void Connector::dial() {
  const uint32_t number = dialled();
  Call& call = calls_.emplace_back(number, owner_.queue_for(number));
  call.id = create_id(call.queue.datagram, &call);
  const sockaddr_in6 peer =
      socket_address(server_.gid, call.queue.datagram ? server_.datagram_port : server_.port);
  // It ends before the run counts as stalled, so that the cause is told.
  const uint32_t timeout_ms = workload_.timeout_s * 500;
  check(rdmadev_cm_resolve(call.id.get(), reinterpret_cast<const sockaddr*>(&peer), timeout_ms));
}

void Connector::attach(const Call& call) {
  check(rdmadev_cm_attach_qp(call.id.get(), call.queue.qp, access_));
  owner_.prepare(call.number);
}

void Connector::request(const Call& call) {
  attach(call);
  const uint32_t number = htonl(call.number);
  const rdmadev_cm_param param{.size = sizeof param,
                               .private_data_len = sizeof number,
                               .private_data = &number,
                               .responder_resources = RDMADEV_CM_MAX_DEPTH,
                               .initiator_depth = RDMADEV_CM_MAX_DEPTH,
                               .retry_count = workload_.retries,
                               .rnr_retry_count = workload_.rnr_retries};
  check(rdmadev_cm_connect(call.id.get(), &param));
}

void Connector::accept(const rdmadev_cm_event& event) {
  uint32_t number = 0;
  std::memcpy(&number, event.private_data, sizeof number);
  number = ntohl(number);
  Call& call = calls_.emplace_back(number, owner_.queue_for(number), rdmadev::CmId{event.id});
  check(rdmadev_cm_set_context(call.id.get(), &call));
  attach(call);
  check(rdmadev_cm_accept(call.id.get(), nullptr));
  if (call.queue.datagram) {
    finish(call);
  }
}

void Connector::finish(const Call& call) {
  ++established_;
  owner_.established(call.number, app::query(rdmadev_cm_query, call.id.get()).path);
}

bool Connector::step() {
  rdmadev_cm_event event;
  if (rdmadev_cm_get_event(channel_.get(), &event) != 0) {
    return false;
  }
  const auto* call = static_cast<const Call*>(event.context);
  switch (event.type) {
    case RDMADEV_CM_EVENT_ROUTE_RESOLVED:
      request(*call);
      break;
    case RDMADEV_CM_EVENT_CONNECT_REQUEST:
      accept(event);
      break;
    case RDMADEV_CM_EVENT_ESTABLISHED:
      finish(*call);
      break;
    default:
      fail_on(event);
  }
  return true;
}

}  // namespace traffic
