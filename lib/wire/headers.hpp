// The headers of InfiniBand and RoCE packets. They sit at any alignment: use load() and store().
#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/base/endian.hpp"
#include "lib/wire/address.hpp"

namespace rdmadev::wire {

inline constexpr uint16_t ether_type_ipv4 = 0x0800;
inline constexpr uint16_t ether_type_vlan = 0x8100;
inline constexpr uint16_t ether_type_ipv6 = 0x86dd;
inline constexpr uint16_t ether_type_roce_v1 = 0x8915;
inline constexpr uint16_t vlan_id_mask = 0xfff;
inline constexpr unsigned vlan_priority_shift = 13;
inline constexpr uint8_t protocol_udp = 17;
inline constexpr uint8_t protocol_bth = 0x1b;
inline constexpr uint16_t roce_udp_port = 4791;

inline constexpr uint32_t mask24 = 0xffffff;  // PSNs, MSNs and QP numbers
inline constexpr uint32_t gsi_qkey = 0x80010000;
inline constexpr size_t icrc_size = 4;
inline constexpr size_t max_payload = 4096;
// Within a long message, our requester asks for an ACK at each PSN that is a multiple of this.
inline constexpr uint32_t ack_request_interval = 8;

struct EthernetHeader {
  Mac destination;
  Mac source;
  Be16 type;
};

struct VlanTag {
  Be16 control;
  Be16 type;
};

// The low bits of an IP packet's traffic class.
enum class Ecn : uint8_t { not_capable = 0, capable = 2, congested = 3 };

struct Ipv4Header {
  static constexpr uint8_t no_options = 0x45;
  static constexpr uint16_t dont_fragment = 0x4000;
  static constexpr uint16_t fragment_mask = 0x3fff;

  uint8_t version_length;
  uint8_t traffic_class;
  Be16 total_length;
  Be16 identification;
  Be16 fragment;
  uint8_t hop_limit;
  uint8_t protocol;
  Be16 checksum;
  Ipv4 source;
  Ipv4 destination;
};

// Also the IPv6 header.
struct Grh {
  Be32 version_class_flow;
  Be16 payload_length;
  uint8_t next_header;
  uint8_t hop_limit;
  Gid source;
  Gid destination;
};

struct UdpHeader {
  Be16 source_port;
  Be16 destination_port;
  Be16 length;
  Be16 checksum;
};

struct Lrh {
  static constexpr uint8_t next_mask = 3;
  static constexpr uint8_t next_bth = 2;
  static constexpr uint8_t next_grh = 3;
  static constexpr uint16_t words_mask = 0x7ff;
  static constexpr uint8_t management_lane = 15;

  uint8_t lane_version;
  uint8_t level_next;
  Be16 destination;
  Be16 words;  // from here through the ICRC
  Be16 source;
};

struct Bth {
  static constexpr uint8_t solicited = 0x80;
  static constexpr uint8_t migrated = 0x40;
  static constexpr unsigned pad_shift = 4;
  static constexpr uint8_t version_mask = 0x0f;
  static constexpr uint32_t becn = 0x40000000;
  static constexpr uint32_t ack_request = 0x80000000;

  uint8_t opcode;
  uint8_t flags;
  Be16 pkey;
  Be32 congestion_qp;
  Be32 ack_psn;
};

struct Deth {
  Be32 qkey;
  Be32 source_qp;
};

struct Reth {
  Be64 address;
  Be32 key;
  Be32 length;
};

// An AtomicETH is an address and a key, as in a RETH, and then these.
struct AtomicOperands {
  static constexpr size_t offset = 12;

  Be64 swap_or_add;
  Be64 compare;
};

// These follow the operands of a masked atomic. An add has the bits that end its fields in the
// second.
struct AtomicMasks {
  Be64 swap;
  Be64 compare;
};

// The top byte of an AETH.
namespace syndrome {
inline constexpr uint8_t kind_mask = 0x60;
inline constexpr uint8_t value_mask = 0x1f;
inline constexpr uint8_t kind_ack = 0x00;
inline constexpr uint8_t kind_rnr = 0x20;
inline constexpr uint8_t ack = 0x1f;  // with no credit count
inline constexpr uint8_t sequence_error = 0x60;
inline constexpr uint8_t invalid_request = 0x61;
inline constexpr uint8_t remote_access = 0x62;
inline constexpr uint8_t remote_operation = 0x63;
}  // namespace syndrome

static_assert(sizeof(EthernetHeader) == 14 && sizeof(Ipv4Header) == 20 && sizeof(Grh) == 40);
static_assert(sizeof(UdpHeader) == 8 && sizeof(Lrh) == 8 && sizeof(Bth) == 12);
static_assert(sizeof(Deth) == 8 && sizeof(Reth) == 16 && sizeof(AtomicOperands) == 16);

// How far one PSN is past another: negative in the half of the space that lies behind.
constexpr int32_t psn_distance(uint32_t from, uint32_t to) {
  return static_cast<int32_t>((to - from) << 8) >> 8;
}

// Two members of a partition may talk unless both are limited members.
constexpr bool pkeys_match(uint16_t a, uint16_t b) {
  return ((a ^ b) & 0x7fff) == 0 && (a & 0x7fff) != 0 && ((a | b) & 0x8000) != 0;
}

// The Internet checksum's last step, in either byte order.
constexpr uint16_t fold_checksum(uint64_t sum) {
  sum = (sum & 0xffffffff) + (sum >> 32);
  sum = (sum & 0xffff) + (sum >> 16);
  sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<uint16_t>(~(sum + (sum >> 16)));
}

inline uint64_t sum_ipv4_header(const std::byte* header) {
  uint64_t sum = 0;
  for (size_t offset = 0; offset < sizeof(Ipv4Header); offset += 4) {
    sum += load<uint32_t>(header + offset);
  }
  return sum;
}

}  // namespace rdmadev::wire
