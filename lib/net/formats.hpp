// ICMP (RFC 792 and 4443), neighbour discovery (RFC 4861) and MLD (RFC 3810).
#pragma once

#include <rte_ip.h>

#include <optional>
#include <span>

#include "lib/wire/headers.hpp"

namespace rdmadev::net {

inline constexpr wire::Mac broadcast_mac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
inline constexpr wire::Gid all_nodes{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};

struct Icmp {
  static constexpr uint8_t echo_reply = 0;
  static constexpr uint8_t echo_request = 8;
  static constexpr uint8_t echo_request_v6 = 128;
  static constexpr uint8_t echo_reply_v6 = 129;
  static constexpr uint8_t listener_query = 130;
  static constexpr uint8_t listener_report = 131;
  static constexpr uint8_t listener_done = 132;
  static constexpr uint8_t solicitation = 135;
  static constexpr uint8_t advertisement = 136;
  static constexpr uint8_t listener_report_v2 = 143;

  // An advertisement's flags.
  static constexpr uint8_t solicited = 0x40;
  static constexpr uint8_t overrides = 0x20;

  uint8_t type;
  uint8_t code;
  uint16_t checksum;
  uint8_t flags;
  std::array<uint8_t, 3> rest;
};

// Options follow it.
struct Discovery {
  // A router would have lowered it, so it proves that the sender is on the link.
  static constexpr uint8_t hop_limit = 255;

  Icmp header;
  wire::Gid target;
};

struct MacOption {
  static constexpr uint8_t source = 1;
  static constexpr uint8_t target = 2;

  uint8_t type;
  uint8_t units;  // of this structure's size
  wire::Mac mac;
};
static_assert(sizeof(MacOption) == 8);

// Any message of MLD's version 1, and the start of a query of version 2.
struct Mld {
  static constexpr uint8_t hop_limit = 1;
  // The least by which a query of version 2 is longer.
  static constexpr size_t version_2_extra = 4;

  uint8_t type;
  uint8_t code;
  uint16_t checksum;
  Be16 max_response_code;
  uint16_t reserved;
  wire::Gid group;  // zero in a query for all groups
};
static_assert(sizeof(Mld) == 24);

// Of version 2. The records follow it.
struct MldReport {
  uint8_t type;
  uint8_t code;
  uint16_t checksum;
  uint16_t reserved;
  Be16 records;
};

struct MldRecord {
  static constexpr uint8_t mode_is_exclude = 2;
  static constexpr uint8_t change_to_include = 3;
  static constexpr uint8_t change_to_exclude = 4;

  uint8_t type;
  uint8_t auxiliary_words;
  Be16 sources;
  wire::Gid group;
};
static_assert(sizeof(MldRecord) == 20);

// The first eight bytes of IPv6's hop-by-hop header.
struct HopByHop {
  uint8_t next_header;
  uint8_t more_units;  // of this structure's size
  std::array<uint8_t, 6> options;
};

// What precedes every MLD message: the Router Alert option (RFC 2711), and padding.
inline constexpr HopByHop mld_router_alert{IPPROTO_ICMPV6, 0, {5, 2, 0, 0, 1, 0}};

constexpr wire::Gid solicited_node_group(const wire::Gid& ip) {
  return {0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, ip[13], ip[14], ip[15]};
}

constexpr wire::Mac mac_of_group(const wire::Gid& group) {
  return {0x33, 0x33, group[12], group[13], group[14], group[15]};
}

template <class T>
std::span<const uint8_t> bytes_of(const T& value) {
  return {reinterpret_cast<const uint8_t*>(&value), sizeof value};
}

// Removes a header from the front of the bytes.
template <class Header>
std::optional<Header> take(std::span<const uint8_t>& bytes) {
  if (bytes.size() < sizeof(Header)) {
    return std::nullopt;
  }
  const auto header = load<Header>(bytes.data());
  bytes = bytes.subspan(sizeof(Header));
  return header;
}

// In the wire's byte order, and 0 for bytes that hold their right checksum.
inline uint16_t checksum(std::span<const uint8_t> bytes, uint16_t pseudo_header_sum = 0) {
  const std::array<uint16_t, 2> sums{rte_raw_cksum(bytes.data(), bytes.size()), pseudo_header_sum};
  return ~rte_raw_cksum(sums.data(), sizeof sums);
}

inline uint16_t icmpv6_checksum(std::span<const uint8_t> message, const wire::Gid& source,
                                const wire::Gid& destination) {
  const struct {
    wire::Gid source, destination;
    Be32 length, protocol;
  } pseudo_header{source, destination, static_cast<uint32_t>(message.size()), IPPROTO_ICMPV6};
  return checksum(message, ~checksum(bytes_of(pseudo_header)));
}

}  // namespace rdmadev::net
