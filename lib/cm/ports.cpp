#include "lib/cm/ports.hpp"

#include <netinet/in.h>

#include <algorithm>

#include "lib/base/endian.hpp"

namespace rdmadev::cm {

Result<SocketAddress> SocketAddress::read(const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    const auto ipv4 = load<sockaddr_in>(&address);
    return SocketAddress{wire::gid_of(load<wire::Ipv4>(&ipv4.sin_addr)), ntohs(ipv4.sin_port)};
  }
  if (address.sa_family == AF_INET6) {
    const auto ipv6 = load<sockaddr_in6>(&address);
    return SocketAddress{load<wire::Gid>(&ipv6.sin6_addr), ntohs(ipv6.sin6_port)};
  }
  return fail(EAFNOSUPPORT, "the address family is {}, and must be AF_INET or AF_INET6",
              address.sa_family);
}

sockaddr_storage SocketAddress::write() const {
  sockaddr_storage storage{};
  if (wire::is_ipv4(ip)) {
    store(&storage, sockaddr_in{.sin_family = AF_INET,
                                .sin_port = htons(port),
                                .sin_addr = std::bit_cast<in_addr>(wire::ipv4_of(ip))});
  } else {
    store(&storage, sockaddr_in6{.sin6_family = AF_INET6,
                                 .sin6_port = htons(port),
                                 .sin6_addr = std::bit_cast<in6_addr>(ip)});
  }
  return storage;
}

bool Ports::Binding::covers(const wire::Gid& address) const {
  if (ip == wire::Gid{}) {
    return !ipv6_only || !wire::is_ipv4(address);
  }
  return ip == address || (ip == wire::gid_of({}) && wire::is_ipv4(address));
}

bool Ports::Binding::conflicts_with(const Binding& other) const {
  const bool shared = reusable && other.reusable && !listening && !other.listening;
  return id != other.id && !shared && (covers(other.ip) || other.covers(ip));
}

Result<> Ports::check_free(uint64_t service_id, const Binding& binding) const {
  const auto [first, last] = table_.equal_range(service_id);
  if (std::any_of(first, last, [&](auto& other) { return binding.conflicts_with(other.second); })) {
    return fail(EADDRINUSE, "another id has port {}", static_cast<uint16_t>(service_id));
  }
  return {};
}

Result<Ports::Table::iterator> Ports::bind(uint32_t port_space, uint16_t port,
                                           const Binding& binding) {
  if (port != 0) {
    RDMADEV_TRY(check_free(service_id_of(port_space, port), binding));
    return table_.emplace(service_id_of(port_space, port), binding);
  }
  constexpr uint32_t ephemeral_ports = UINT16_MAX + 1 - first_ephemeral;
  for (uint32_t tried = 0; tried < ephemeral_ports; ++tried) {
    turn_ = (turn_ + 1) % ephemeral_ports;
    if (const uint64_t free = service_id_of(port_space, first_ephemeral + turn_);
        !table_.contains(free)) {
      return table_.emplace(free, binding);
    }
  }
  return fail(EADDRNOTAVAIL, "all {} ephemeral ports are in use", ephemeral_ports);
}

Result<> Ports::listen(Table::iterator place) {
  Binding listener = place->second;
  listener.listening = true;
  RDMADEV_TRY(check_free(place->first, listener));
  place->second = listener;
  return {};
}

rdmadev_cm_id* Ports::listener_for(uint64_t service_id, const wire::Gid* ip) const {
  const auto [first, last] = table_.equal_range(service_id);
  const auto found = std::find_if(first, last, [&](const auto& entry) {
    return entry.second.listening && (ip == nullptr || entry.second.covers(*ip));
  });
  return found == last ? nullptr : found->second.id;
}

}  // namespace rdmadev::cm
