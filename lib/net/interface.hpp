// A port's addresses, and which neighbour leads to a peer.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/wire/address.hpp"

namespace rdmadev::net {

using wire::Gid;
using wire::Mac;

// A path has 8 bits for the index, and their last value is RDMADEV_NET_ANY_GID.
inline constexpr size_t max_addresses = 255;

struct Address {
  Gid ip;
  unsigned prefix_length;   // in bits of the GID
  bool is_removed = false;  // its entry of the GID table is empty
};

struct Interface {
  std::optional<uint8_t> index_of(const Gid& ip) const;
  bool is_neighbour(const Gid& ip) const;
  // The peer itself or a gateway. Empty if there is no route.
  std::optional<Gid> next_hop(const Gid& peer) const;
  // The address to use towards a peer. Empty if there is no route.
  std::optional<uint8_t> source_for(const Gid& peer) const;

  Mac mac{};
  uint16_t vlan = 0;               // 0 for none
  std::vector<Address> addresses;  // in the order of the GID table
  std::vector<Gid> gateways;
};

// Neither a group, a broadcast nor the unspecified address.
bool is_unicast(const Gid& ip);
bool is_unicast(const Mac& mac);
bool is_link_local(const Gid& ip);
std::string to_text(const Gid& ip);

}  // namespace rdmadev::net
