// Names for events, and what --verbose says of ids.
#include <arpa/inet.h>

#include "lib/compat/cm/id.hpp"
#include "lib/compat/name_table.hpp"

namespace compat::cm {
namespace {

// Empty for an address that has not been set.
Line text_of(const char* preposition, const sockaddr_storage& address) {
  std::array<char, INET6_ADDRSTRLEN> host{};
  if (address.ss_family == AF_INET) {
    const auto& ipv4 = reinterpret_cast<const sockaddr_in&>(address);
    return line_of(" {} {}:{}", preposition,
                   inet_ntop(AF_INET, &ipv4.sin_addr, host.data(), host.size()),
                   ntohs(ipv4.sin_port));
  }
  if (address.ss_family == AF_INET6) {
    const auto& ipv6 = reinterpret_cast<const sockaddr_in6&>(address);
    return line_of(" {} [{}]:{}", preposition,
                   inet_ntop(AF_INET6, &ipv6.sin6_addr, host.data(), host.size()),
                   ntohs(ipv6.sin6_port));
  }
  return {};
}

const char* meaning_of_refusal(const rdma_cm_event& event) {
  if (event.id->qp_type == IBV_QPT_UD) {
    return event.status == 1 ? "nobody listens on that port" : "the peer's program has refused";
  }
  return name_in({{RDMADEV_CM_REJECT_TIMEOUT, "the peer has given up waiting"},
                  {RDMADEV_CM_REJECT_NO_LISTENER, "nobody listens on that port"},
                  {RDMADEV_CM_REJECT_STALE_CONNECTION, "the QP is in another connection"},
                  {RDMADEV_CM_REJECT_INVALID_MTU, "the peer cannot have that MTU"},
                  {RDMADEV_CM_REJECT_CONSUMER, "the peer's program has refused"}},
                 event.status, "see the reject reasons of the InfiniBand specification");
}

}  // namespace

Line name_of_call(const char* function, const rdma_cm_id* id) {
  if (!is_verbose()) {
    return {};
  }
  const rdma_addr& ends = id->route.addr;
  const bool has_peer = ends.dst_sin.sin_port != 0;
  return line_of("{}{}{}", function, text_of("on", ends.src_storage).data(),
                 has_peer ? text_of("to", ends.dst_storage).data() : "");
}

void narrate_event(const rdma_cm_event& event) {
  const bool is_ending =
      event.event == RDMA_CM_EVENT_DISCONNECTED || event.event == RDMA_CM_EVENT_DEVICE_REMOVAL;
  if (!is_verbose() || (event.status == 0 && !is_ending)) {
    return;
  }
  const Line name = name_of_call(rdma_event_str(event.event), event.id);
  if (event.status > 0) {
    narrate("{}: reason {}: {}", name.data(), event.status, meaning_of_refusal(event));
  } else if (event.status < 0) {
    narrate("{}: {}", name.data(),
            event.status == -ETIMEDOUT ? "the peer does not answer" : std::strerror(-event.status));
  } else {
    narrate("{}", name.data());
  }
}

}  // namespace compat::cm

const char* rdma_event_str(rdma_cm_event_type event) {
#define NAME(type) {RDMA_CM_EVENT_##type, "RDMA_CM_EVENT_" #type}
  return compat::name_in(
      {NAME(ADDR_RESOLVED), NAME(ADDR_ERROR), NAME(ROUTE_RESOLVED), NAME(ROUTE_ERROR),
       NAME(CONNECT_REQUEST), NAME(CONNECT_RESPONSE), NAME(CONNECT_ERROR), NAME(UNREACHABLE),
       NAME(REJECTED), NAME(ESTABLISHED), NAME(DISCONNECTED), NAME(DEVICE_REMOVAL),
       NAME(MULTICAST_JOIN), NAME(MULTICAST_ERROR), NAME(ADDR_CHANGE), NAME(TIMEWAIT_EXIT)},
      event, "UNKNOWN EVENT");
#undef NAME
}
