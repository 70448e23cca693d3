#include "lib/net/interface.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <bit>

#include "lib/rdmadev/settings.hpp"

namespace rdmadev::net {
namespace {

bool holds(const Address& subnet, const Gid& ip) {
  return !subnet.is_removed && wire::is_ipv4(subnet.ip) == wire::is_ipv4(ip) &&
         share_prefix(std::bit_cast<rdmadev_gid>(subnet.ip), std::bit_cast<rdmadev_gid>(ip),
                      subnet.prefix_length);
}

}  // namespace

bool is_link_local(const Gid& ip) { return holds({{0xfe, 0x80}, 10}, ip); }

std::optional<uint8_t> Interface::index_of(const Gid& ip) const {
  const auto found = std::ranges::find(addresses, ip, &Address::ip);
  return found == addresses.end() || found->is_removed
             ? std::nullopt
             : std::optional<uint8_t>{found - addresses.begin()};
}

bool Interface::is_neighbour(const Gid& ip) const {
  return std::ranges::any_of(addresses, [&](const Address& own) {
    return holds(own, ip) || (is_link_local(ip) && !own.is_removed && !wire::is_ipv4(own.ip));
  });
}

std::optional<Gid> Interface::next_hop(const Gid& peer) const {
  if (!is_unicast(peer)) {
    return std::nullopt;
  }
  if (is_neighbour(peer)) {
    return peer;
  }
  const auto gateway = std::ranges::find(gateways, wire::is_ipv4(peer), wire::is_ipv4);
  return gateway == gateways.end() ? std::nullopt : std::optional{*gateway};
}

std::optional<uint8_t> Interface::source_for(const Gid& peer) const {
  const std::optional<Gid> hop = next_hop(peer);
  if (!hop) {
    return std::nullopt;
  }
  const auto best = std::ranges::max_element(addresses, {}, [&](const Address& own) {
    return std::tuple{!own.is_removed, wire::is_ipv4(own.ip) == wire::is_ipv4(peer), own.ip == peer,
                      is_link_local(own.ip) == is_link_local(peer), holds(own, *hop)};
  });
  return best - addresses.begin();
}

bool is_unicast(const Gid& ip) {
  constexpr uint8_t first_ipv4_group = 224;
  const uint8_t network = wire::ipv4_of(ip)[0];
  return wire::is_ipv4(ip) ? network != 0 && network < first_ipv4_group
                           : ip != Gid{} && ip[0] != 0xff;
}

bool is_unicast(const Mac& mac) { return (mac[0] & 1) == 0 && mac != Mac{}; }

std::string to_text(const Gid& ip) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return wire::is_ipv4(ip) ? inet_ntop(AF_INET, wire::ipv4_of(ip).data(), text.data(), text.size())
                           : inet_ntop(AF_INET6, ip.data(), text.data(), text.size());
}

}  // namespace rdmadev::net
