// Binding, resolving and options.
#include <endian.h>
#include <netdb.h>

#include <bit>
#include <cstdlib>

#include "lib/compat/cm/id.hpp"

namespace compat::cm {
namespace {

const sockaddr_in& as_ipv4(const sockaddr& address) {
  return reinterpret_cast<const sockaddr_in&>(address);
}
const sockaddr_in6& as_ipv6(const sockaddr& address) {
  return reinterpret_cast<const sockaddr_in6&>(address);
}

bool is_wildcard(const sockaddr& address) {
  return address.sa_family == AF_INET6
             ? IN6_IS_ADDR_UNSPECIFIED(&as_ipv6(address).sin6_addr)
             : address.sa_family != AF_INET || as_ipv4(address).sin_addr.s_addr == INADDR_ANY;
}

// Both families have the port at the same place.
__be16 port_of(const sockaddr& address) {
  const bool has_one = address.sa_family == AF_INET || address.sa_family == AF_INET6;
  return has_one ? as_ipv4(address).sin_port : 0;
}

rdmadev_cm_info query_id(const Id& id) {
  rdmadev_cm_info info{.size = sizeof info};
  check(rdmadev_cm_query(id.native, &info));
  return info;
}

void tie_to_device(Id& id) {
  id.verbs = hub().verbs;
  id.pd = id.pd != nullptr ? id.pd : hub().pd;
  id.port_num = only_port;
}

void bind_to(Id& id, const sockaddr* address) {
  check(rdmadev_cm_bind(id.native, address));
  show_addresses(id);
}

template <class T>
T option_value(const void* value, size_t length) {
  require(value != nullptr && length == sizeof(T), EINVAL, "the option's value has another size");
  return *static_cast<const T*>(value);
}

// A result of rdma_getaddrinfo(), with room for what it points to.
struct AddressInfo final : rdma_addrinfo {
  AddressInfo() : rdma_addrinfo{} {}

  void set_source(const sockaddr* address, socklen_t length) {
    ai_src_addr = keep(source, address, ai_src_len = length);
  }
  void set_destination(const sockaddr* address, socklen_t length) {
    ai_dst_addr = keep(destination, address, ai_dst_len = length);
  }

 private:
  static sockaddr* keep(sockaddr_storage& place, const sockaddr* address, socklen_t length) {
    require(length <= sizeof place, EINVAL, "the address is too long");
    return length == 0 ? nullptr : static_cast<sockaddr*>(std::memcpy(&place, address, length));
  }

  sockaddr_storage source{};
  sockaddr_storage destination{};
};

// Gives getaddrinfo()'s result.
int look_up(AddressInfo& info, const char* node, const char* service) {
  const bool passive = (info.ai_flags & RAI_PASSIVE) != 0;
  const addrinfo hints{.ai_flags = (passive ? AI_PASSIVE : 0) |
                                   ((info.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0),
                       .ai_family = (info.ai_flags & RAI_FAMILY) != 0 ? info.ai_family : AF_UNSPEC,
                       .ai_socktype = info.ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(node, service, &hints, &found)) {
    return error;
  }
  info.ai_family = found->ai_family;
  passive ? info.set_source(found->ai_addr, found->ai_addrlen)
          : info.set_destination(found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  return 0;
}

}  // namespace

void show_addresses(Id& id) {
  const rdmadev_cm_info info = query_id(id);
  id.route.addr.src_storage = info.local;
  id.route.addr.dst_storage = info.remote;
  if (!is_wildcard(id.route.addr.src_addr)) {
    tie_to_device(id);
  }
}

void show_route(Id& id) {
  constexpr uint8_t exactly = 2;
  constexpr __be16 default_pkey = 0xffff;
  show_addresses(id);
  tie_to_device(id);
  const rdmadev_cm_info info = query_id(id);
  rdmadev_gid own_gid;
  rdmadev_port_info port{.size = sizeof port};
  check(rdmadev_query_gid(device(), info.path.sgid_index, &own_gid));
  check(rdmadev_query_port(device(), &port));
  id.path = {.dgid = std::bit_cast<ibv_gid>(info.path.dgid),
             .sgid = std::bit_cast<ibv_gid>(own_gid),
             .dlid = htobe16(info.path.dlid),
             .slid = htobe16(port.lid),
             .flow_label = htobe32(info.path.flow_label),
             .hop_limit = info.path.hop_limit,
             .traffic_class = info.path.traffic_class,
             .reversible = 1,
             .numb_path = 1,
             .pkey = default_pkey,
             .sl = info.path.sl,
             .mtu_selector = exactly,
             .mtu = static_cast<uint8_t>(std::bit_width(info.path_mtu / 256))};
  id.route.addr.addr.ibaddr = {id.path.sgid, id.path.dgid, id.path.pkey};
  id.route.path_rec = &id.path;
  id.route.num_paths = 1;
}

}  // namespace compat::cm

using namespace compat;
using namespace compat::cm;

int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
  return zero_or_minus_one([&] { bind_to(self(id), addr); });
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int timeout_ms) {
  return conclude(id, errno_of([&] {
                    const bool unbound = id->route.addr.src_addr.sa_family == AF_UNSPEC;
                    if (unbound && src_addr != nullptr &&
                        (!is_wildcard(*src_addr) || port_of(*src_addr) != 0)) {
                      bind_to(self(id), src_addr);
                    }
                    check(rdmadev_cm_resolve(self(id).native, dst_addr, std::max(timeout_ms, 0)));
                  }));
}

int rdma_resolve_route(rdma_cm_id* id, int /*timeout_ms*/) {
  return conclude(id, errno_of([&] {
                    require(id->route.num_paths != 0, EINVAL, "resolve the address first");
                    announce(self(id), RDMA_CM_EVENT_ROUTE_RESOLVED);
                  }));
}

__be16 rdma_get_src_port(rdma_cm_id* id) { return port_of(id->route.addr.src_addr); }
__be16 rdma_get_dst_port(rdma_cm_id* id) { return port_of(id->route.addr.dst_addr); }

int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval, size_t optlen) {
  return zero_or_minus_one([&] {
    // Once the id is connected, Linux takes these and does nothing.
    const auto set_if_in_time = [&](rdmadev_cm_option option, uint8_t most) {
      const auto value = option_value<uint8_t>(optval, optlen);
      require(value <= most, EINVAL, "the value is too large");
      (void)rdmadev_cm_set_option(self(id).native, option, value);
    };
    switch (level == RDMA_OPTION_ID ? optname : -1) {
      case RDMA_OPTION_ID_TOS:
        return set_if_in_time(RDMADEV_CM_OPT_TOS, UINT8_MAX);
      case RDMA_OPTION_ID_ACK_TIMEOUT:
        return set_if_in_time(RDMADEV_CM_OPT_ACK_TIMEOUT, 31);
      case RDMA_OPTION_ID_AFONLY:
        return check(rdmadev_cm_set_option(self(id).native, RDMADEV_CM_OPT_IPV6_ONLY,
                                           option_value<int>(optval, optlen) != 0 ? 1 : 0));
      case RDMA_OPTION_ID_REUSEADDR:
        // Servers set it to listen again at once, which needs no option here.
        return;
      default:
        fail(EOPNOTSUPP, "the options are TOS, ACK_TIMEOUT, AFONLY and REUSEADDR");
    }
  });
}

int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints,
                     rdma_addrinfo** res) {
  int lookup_error = 0;
  const int result = zero_or_minus_one([&] {
    require(node != nullptr || service != nullptr || hints != nullptr, EINVAL, "nothing is given");
    const rdma_addrinfo given = hints != nullptr ? *hints : rdma_addrinfo{};
    const bool datagram = given.ai_qp_type == IBV_QPT_UD || given.ai_port_space == RDMA_PS_UDP;
    const auto given_or = [](int value, int otherwise) { return value != 0 ? value : otherwise; };
    auto info = std::make_unique<AddressInfo>();
    info->ai_flags = given.ai_flags;
    info->ai_family = given.ai_family;
    info->ai_qp_type = given_or(given.ai_qp_type, datagram ? IBV_QPT_UD : IBV_QPT_RC);
    info->ai_port_space = given_or(given.ai_port_space, datagram ? RDMA_PS_UDP : RDMA_PS_TCP);
    info->set_source(given.ai_src_addr, given.ai_src_len);
    if (node == nullptr && service == nullptr) {
      info->set_destination(given.ai_dst_addr, given.ai_dst_len);
    } else {
      lookup_error = look_up(*info, node, service);
    }
    if (lookup_error == 0) {
      *res = info.release();
    }
  });
  return result != 0 ? result : lookup_error;
}

void rdma_freeaddrinfo(rdma_addrinfo* res) {
  while (res != nullptr) {
    delete static_cast<AddressInfo*>(std::exchange(res, res->ai_next));
  }
}
