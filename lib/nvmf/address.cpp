#include "lib/nvmf/address.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <rdmadev.hpp>

namespace nvmf {

PortAddress port_address(const sockaddr_storage& address, bool is_infiniband, uint16_t port_id) {
  const auto ipv4 = load<sockaddr_in>(&address);
  const auto ipv6 = load<sockaddr_in6>(&address);
  const bool is_mapped = ipv6.sin6_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&ipv6.sin6_addr);
  const bool is_ipv4 = is_mapped || ipv4.sin_family == AF_INET;
  char text[INET6_ADDRSTRLEN] = "";
  if (is_ipv4) {
    inet_ntop(AF_INET, is_mapped ? &ipv6.sin6_addr.s6_addr32[3] : &ipv4.sin_addr.s_addr, text,
              sizeof text);
  } else {
    inet_ntop(AF_INET6, &ipv6.sin6_addr, text, sizeof text);
  }
  const uint16_t port = ntohs(ipv6.sin6_port);
  if (is_infiniband) {
    return {NVMF_ADDR_FAMILY_IB, NVMF_RDMA_PRTYPE_IB, text, port, port_id};
  }
  // Which version of RoCE it is depends on the card.
  return {is_ipv4 ? NVMF_ADDR_FAMILY_IP4 : NVMF_ADDR_FAMILY_IP6,
          NVMF_RDMA_PRTYPE_NOT_SPECIFIED,
          text,
          port,
          port_id,
          !is_ipv4 && IN6_IS_ADDR_LINKLOCAL(&ipv6.sin6_addr)};
}

std::vector<PortAddress> addresses_of(rdmadev_device* device, uint16_t port, uint16_t port_id) {
  const bool infiniband = is_infiniband(device);
  std::vector<PortAddress> addresses;
  rdmadev_gid gid;
  for (uint32_t index = 0; rdmadev_query_gid(device, index, &gid) == 0; ++index) {
    const sockaddr_in6 ipv6{
        .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = load<in6_addr>(gid.raw)};
    sockaddr_storage storage{};
    std::memcpy(&storage, &ipv6, sizeof ipv6);
    PortAddress address = port_address(storage, infiniband, port_id);
    if (!IN6_IS_ADDR_UNSPECIFIED(&ipv6.sin6_addr) &&
        std::ranges::count(addresses, address.address, &PortAddress::address) == 0) {
      addresses.push_back(std::move(address));
    }
  }
  return addresses;
}

bool is_infiniband(rdmadev_device* device) {
  rdmadev_port_info port{.size = sizeof port};
  rdmadev::check(rdmadev_query_port(device, &port));
  return port.link_layer == RDMADEV_LINK_LAYER_INFINIBAND;
}

}  // namespace nvmf
