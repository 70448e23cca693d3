// The addresses of Ethernet, IP and InfiniBand.
#pragma once

#include <array>
#include <cstdint>

namespace rdmadev::wire {

using Mac = std::array<uint8_t, 6>;
// On RoCEv2 an IPv6 address, or an IPv4 address as ::ffff:a.b.c.d.
using Gid = std::array<uint8_t, 16>;
using Ipv4 = std::array<uint8_t, 4>;

// What carries a transport packet. RoCE v1 is a GRH right behind the Ethernet header.
enum class Network : uint8_t { infiniband, infiniband_global, roce_v1, ipv4, ipv6 };

inline constexpr uint16_t permissive_lid = 0xffff;
inline constexpr uint16_t max_unicast_lid = 0xbfff;

constexpr Gid gid_of(const Ipv4& ip) {
  return {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, ip[0], ip[1], ip[2], ip[3]};
}

constexpr Ipv4 ipv4_of(const Gid& gid) { return {gid[12], gid[13], gid[14], gid[15]}; }
constexpr bool is_ipv4(const Gid& gid) { return gid == gid_of(ipv4_of(gid)); }

// Its six bytes as one number, the first byte highest.
constexpr uint64_t number_of(const Mac& mac) {
  uint64_t number = 0;
  for (const uint8_t byte : mac) {
    number = number << 8 | byte;
  }
  return number;
}

// The EUI-64 that a card derives from its MAC: ff:fe between the halves, and the local bit flipped.
constexpr uint64_t guid_of(const Mac& mac) {
  const uint64_t number = number_of(mac) ^ 0x0200'0000'0000;
  return number >> 24 << 40 | uint64_t{0xfffe} << 24 | (number & 0xff'ffff);
}

// fe80::GUID
constexpr Gid link_local_gid(uint64_t guid) {
  Gid gid{0xfe, 0x80};
  for (unsigned i = 0; i < 8; ++i) {
    gid[15 - i] = static_cast<uint8_t>(guid >> (8 * i));
  }
  return gid;
}

}  // namespace rdmadev::wire
