// ARP for IPv4 on Ethernet (RFC 826).
#pragma once

#include "lib/wire/headers.hpp"

namespace rdmadev::wire {

inline constexpr uint16_t ether_type_arp = 0x0806;

struct Arp {
  // Ethernet and IPv4, and the lengths of their addresses.
  static constexpr std::array<uint8_t, 6> ipv4_on_ethernet{0, 1, 8, 0, 6, 4};
  static constexpr uint16_t request = 1;
  static constexpr uint16_t reply = 2;

  std::array<uint8_t, 6> kinds;
  Be16 operation;
  Mac sender_mac;
  Ipv4 sender;
  Mac target_mac;
  Ipv4 target;
};
static_assert(sizeof(Arp) == 28);

}  // namespace rdmadev::wire
