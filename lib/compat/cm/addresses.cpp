// Binding, listening, resolving and options, by the rules of Linux's cma.c and ucma.c.
#include <endian.h>

#include <bit>

#include "lib/compat/cm/id.hpp"

namespace compat::cm {
namespace {

constexpr __be16 default_pkey = 0xffff;

// Both families have the port at the same place.
union Address {
  sockaddr_storage storage;
  sockaddr any;
  sockaddr_in ipv4;
  sockaddr_in6 ipv6;
};

Address read_address(const sockaddr* given) {
  const int family = given != nullptr ? given->sa_family : AF_UNSPEC;
  require(family == AF_INET || family == AF_INET6, family == AF_IB ? EAFNOSUPPORT : EINVAL,
          "an address must be AF_INET or AF_INET6; on InfiniBand the latter holds a GID");
  Address address{};
  std::memcpy(&address, given, family == AF_INET ? sizeof address.ipv4 : sizeof address.ipv6);
  return address;
}

// For Linux a loopback address is one more wildcard (cma_any_addr()).
bool names_no_device(const Address& address) {
  if (address.any.sa_family == AF_INET) {
    const uint32_t host = be32toh(address.ipv4.sin_addr.s_addr);
    return host == INADDR_ANY || host >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  return IN6_IS_ADDR_UNSPECIFIED(&address.ipv6.sin6_addr) ||
         IN6_IS_ADDR_LOOPBACK(&address.ipv6.sin6_addr);
}

Address wildcard(sa_family_t family, in_port_t port = 0) {
  Address address{};
  address.any.sa_family = family;
  address.ipv4.sin_port = port;
  return address;
}

ibv_gid gid_of(const Address& address) {
  if (address.any.sa_family == AF_INET6) {
    return std::bit_cast<ibv_gid>(address.ipv6.sin6_addr);
  }
  ibv_gid gid{.raw = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
  std::memcpy(&gid.raw[12], &address.ipv4.sin_addr, sizeof(in_addr));
  return gid;
}

// The port's first address of that family, or else its last. It keeps the port number.
Address own_address_for(const Address& loopback) {
  Address own = wildcard(AF_INET6, loopback.ipv4.sin_port);
  rdmadev_gid gid;
  for (uint32_t index = 0; rdmadev_query_gid(device(), index, &gid) == 0; ++index) {
    own.ipv6.sin6_addr = std::bit_cast<in6_addr>(gid);
    if (IN6_IS_ADDR_V4MAPPED(&own.ipv6.sin6_addr) == (loopback.any.sa_family == AF_INET)) {
      break;
    }
  }
  return own;
}

void tie_to_device(Id& id) {
  const DeviceScope on{id.device};
  id.is_on_device = true;
  id.verbs = adapter().verbs;
  id.pd = id.pd != nullptr ? id.pd : adapter().pd;
  id.port_num = only_port;
  id.route.addr.addr.ibaddr.sgid = gid_of({id.route.addr.src_storage});
  id.route.addr.addr.ibaddr.pkey = is_infiniband() ? default_pkey : 0;
}

// Linux gives EADDRINUSE only if both ids name the same address (cma_check_port()).
void check_claim(int result, const Id& id, const Address& wanted) {
  const auto has_wildcard = [&](const auto& entry) {
    const Address held{entry.second->route.addr.src_storage};
    return entry.second != &id && entry.second->ps == id.ps &&
           held.ipv4.sin_port == wanted.ipv4.sin_port && names_no_device(held);
  };
  if (result == -EADDRINUSE &&
      (names_no_device(wanted) || std::ranges::any_of(hub().ids, has_wildcard))) {
    result = -EADDRNOTAVAIL;
  }
  check(result);
}

// Under REUSEADDR others may share a wildcard's port on some devices alone. A listen that failed on
// one of those could not be taken back on the rest.
void check_no_rival_to_listen(const Id& id) {
  if (!id.reuses_address || std::ranges::distance(natives_of(id)) == 1) {
    return;
  }
  const sockaddr_in& own = id.route.addr.src_sin;
  const auto is_rival = [&](const auto& entry) {
    const Id& other = *entry.second;
    const sockaddr_in& held = other.route.addr.src_sin;
    const bool takes_both_families = own.sin_family == AF_INET6 && !id.is_ipv6_only;
    return &other != &id && other.reuses_address && other.ps == id.ps &&
           held.sin_port == own.sin_port &&
           (held.sin_family == own.sin_family || takes_both_families);
  };
  require(std::ranges::none_of(hub().ids, is_rival), EADDRNOTAVAIL, "another id has the port");
}

void bind_to(Id& id, Address address) {
  require(id.stage == Stage::idle, EINVAL, "the id is bound already");
  const bool to_device = !names_no_device(address);
  const Address everywhere = wildcard(address.any.sa_family, address.ipv4.sin_port);
  check_claim(to_device ? bind_to_owner(id, address.any, gid_of(address))
                        : bind_everywhere(id, everywhere.storage),
              id, address);
  id.stage = Stage::bound;
  address.ipv4.sin_port = Address{query_id(id.native).local}.ipv4.sin_port;
  id.route.addr.src_storage = address.storage;
  id.route.addr.dst_storage = wildcard(address.any.sa_family).storage;
  if (to_device) {
    tie_to_device(id);
  }
}

void resolve_address(Id& id, const sockaddr* source, const Address& peer, int timeout_ms) {
  require(std::ranges::any_of(all_devices(), is_present), ENODEV, "the device has gone");
  const sa_family_t family = peer.any.sa_family;
  const Address own = source != nullptr ? read_address(source) : wildcard(family);
  if (id.stage != Stage::bound) {
    bind_to(id, own);
  }
  require(id.route.addr.src_addr.sa_family == family, EINVAL,
          "of the two addresses, one is IPv4 and the other IPv6");
  const DeviceScope on{id.device};
  const Address reached = names_no_device(peer) ? own_address_for(peer) : peer;
  resolve_on_best_device(id, reached.any, gid_of(reached), std::max(timeout_ms, 1));
  id.stage = Stage::resolving;
  id.route.addr.dst_storage = peer.storage;
}

template <class T>
T option_value(const void* value, size_t length) {
  require(length == sizeof(T), EINVAL, "the option's value has another size");
  T copy;
  std::memcpy(&copy, value, sizeof copy);
  return copy;
}

void set_id_option(Id& id, int option, const void* value, size_t length) {
  const auto is_on = [&] { return option_value<int>(value, length) != 0 ? 1U : 0U; };
  switch (option) {
    case RDMA_OPTION_ID_TOS:
      id.type_of_service = option_value<uint8_t>(value, length);
      return;
    case RDMA_OPTION_ID_ACK_TIMEOUT:
      require(id.qp_type == IBV_QPT_RC, EINVAL, "only a connection has an ACK timeout");
      id.ack_timeout = std::min<uint8_t>(option_value<uint8_t>(value, length), 31);
      return;
    case RDMA_OPTION_ID_AFONLY:
      for (rdmadev_cm_id* const native : natives_of(id)) {
        check(rdmadev_cm_set_option(native, RDMADEV_CM_OPT_IPV6_ONLY, is_on()));
      }
      id.is_ipv6_only = is_on() != 0;
      return;
    case RDMA_OPTION_ID_REUSEADDR:
      require(id.stage == Stage::idle || (is_on() != 0 && id.stage != Stage::listening), EINVAL,
              "REUSEADDR cannot be cleared once the id is bound, or set once it listens");
      for (rdmadev_cm_id* const native : natives_of(id)) {
        // A connected id refuses options, and Linux does not.
        (void)rdmadev_cm_set_option(native, RDMADEV_CM_OPT_REUSE_ADDRESS, is_on());
      }
      id.reuses_address = is_on() != 0;
      return;
    default:
      fail(ENOSYS, "the options are TOS, ACK_TIMEOUT, AFONLY and REUSEADDR");
  }
}

}  // namespace

void show_addresses(Id& id) {
  const rdmadev_cm_info info = query_id(id.native);
  id.route.addr.src_storage = info.local;
  id.route.addr.dst_storage = info.remote;
  id.route.addr.addr.ibaddr.dgid = gid_of({info.remote});
  tie_to_device(id);
}

void show_path(Id& id) {
  constexpr uint8_t exactly = 2;
  // CMA_IBOE_PACKET_LIFETIME, and what OpenSM gives: 1.07 s.
  constexpr uint8_t usual_life_time = 18;
  const rdmadev_cm_info info = query_id(id.native);
  rdmadev_port_info port{.size = sizeof port};
  if (is_infiniband()) {
    check(rdmadev_query_port(device(), &port));
  }
  const uint8_t ack_timeout = id.ack_timeout.value_or(0);
  id.path = {.dgid = gid_of({info.remote}),
             .sgid = gid_of({info.local}),
             .dlid = htobe16(info.path.dlid),
             .slid = htobe16(port.lid),
             .flow_label = htobe32(info.path.flow_label),
             .hop_limit = is_infiniband() ? info.path.hop_limit : usual_hop_limit,
             .traffic_class = info.path.traffic_class,
             .reversible = 1,
             .numb_path = 1,
             .pkey = default_pkey,
             .sl = info.path.sl,
             .mtu_selector = exactly,
             .mtu = static_cast<uint8_t>(mtu_code(info.path_mtu)),
             .rate_selector = exactly,
             .packet_life_time_selector = exactly,
             .packet_life_time =
                 static_cast<uint8_t>(ack_timeout != 0 ? ack_timeout - 1 : usual_life_time)};
}

}  // namespace compat::cm

using namespace compat;
using namespace compat::cm;

int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
  return zero_or_minus_one_on(id, [&] { bind_to(*LockedId{id}, read_address(addr)); });
}

int rdma_listen(rdma_cm_id* id, int backlog) {
  // The default of the sysctl net.rdma_ucm.max_backlog.
  constexpr int longest_backlog = 1024;
  return zero_or_minus_one_on(id, [&] {
    const LockedId listener{id};
    if (listener->stage != Stage::bound) {
      bind_to(*listener, wildcard(AF_INET));
    }
    check_no_rival_to_listen(*listener);
    for (rdmadev_cm_id* const native : natives_of(*listener)) {
      const int result = rdmadev_cm_listen(
          native, backlog > 0 ? std::min(backlog, longest_backlog) : longest_backlog);
      check_claim(result, *listener, {id->route.addr.src_storage});
    }
    listener->stage = Stage::listening;
    narrate("listening on port {}", be16toh(rdma_get_src_port(id)));
  });
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int timeout_ms) {
  const auto resolve = [&] {
    const LockedId client{id};
    resolve_address(*client, src_addr, read_address(dst_addr), timeout_ms);
  };
  return conclude(id, errno_on(id, resolve));
}

int rdma_resolve_route(rdma_cm_id* id, int timeout_ms) {
  const auto resolve = [&] {
    const LockedId client{id};
    require(timeout_ms != 0, EINVAL, "the timeout is 0");
    require(client->stage == Stage::address_resolved, EINVAL,
            "it needs an id that has had ADDR_RESOLVED, and has no route yet");
    // As in Linux, the type of service that the id has now fixes its traffic class and priority.
    if (!is_infiniband()) {
      check(rdmadev_cm_set_option(client->native, RDMADEV_CM_OPT_TOS, client->type_of_service));
    }
    show_path(*client);
    announce(*client, RDMA_CM_EVENT_ROUTE_RESOLVED);
    client->stage = Stage::route_resolved;
  };
  return conclude(id, errno_on(id, resolve));
}

// An address that has not been set is all zeros.
__be16 rdma_get_src_port(rdma_cm_id* id) { return id->route.addr.src_sin.sin_port; }
__be16 rdma_get_dst_port(rdma_cm_id* id) { return id->route.addr.dst_sin.sin_port; }

int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval, size_t optlen) {
  return zero_or_minus_one_on(id, [&] {
    const LockedId locked{id};
    require(optval != nullptr || optlen == 0, EFAULT, "the value is NULL");
    require(level != RDMA_OPTION_IB || optname != RDMA_OPTION_IB_PATH, EOPNOTSUPP,
            "a path cannot be given: use rdma_resolve_route()");
    set_id_option(*locked, level == RDMA_OPTION_ID ? optname : -1, optval, optlen);
  });
}
