// Takes a received frame apart.
#pragma once

#include "lib/wire/packet.hpp"

namespace rdmadev::wire {

enum class Parsed : uint8_t { packet, other_protocol, malformed };

namespace detail {

using Bytes = std::span<const std::byte>;

// From the BTH through the ICRC.
inline Parsed parse_transport(Bytes bytes, Packet& packet) {
  if (bytes.size() < sizeof(Bth) + icrc_size || bytes.size() % 4 != 0) {
    return Parsed::malformed;
  }
  const auto bth = load<Bth>(bytes.data());
  packet.traits = opcode_traits[bth.opcode];
  const size_t overhead = packet.traits.header_size + (bth.flags >> Bth::pad_shift & 3) + icrc_size;
  if (bytes.size() < overhead || bytes.size() - overhead > max_payload ||
      (bth.flags & Bth::version_mask) != 0) {
    return Parsed::malformed;
  }
  packet.transport = bytes.data();
  packet.payload = bytes.subspan(packet.traits.header_size, bytes.size() - overhead);
  packet.icrc = bytes.last<icrc_size>().data();
  return Parsed::packet;
}

// The bytes may go on past the length that the IP header gives, since short frames are padded.
inline Parsed parse_udp(Bytes bytes, size_t length, Packet& packet) {
  const auto udp = load<UdpHeader>(bytes.data());
  if (udp.destination_port != roce_udp_port) {
    return Parsed::other_protocol;
  }
  if (udp.length != length || length < sizeof udp || length > bytes.size()) {
    return Parsed::malformed;
  }
  return parse_transport(bytes.subspan(sizeof udp, length - sizeof udp), packet);
}

inline Parsed parse_ipv4(Bytes bytes, Packet& packet) {
  if (bytes.size() < sizeof(Ipv4Header) + sizeof(UdpHeader)) {
    return Parsed::other_protocol;
  }
  const auto ip = load<Ipv4Header>(bytes.data());
  if (ip.version_length != Ipv4Header::no_options || ip.protocol != protocol_udp ||
      (ip.fragment & Ipv4Header::fragment_mask) != 0) {
    return Parsed::other_protocol;
  }
  packet.network = Network::ipv4;
  const Parsed parsed = parse_udp(bytes.subspan(sizeof ip), ip.total_length - sizeof ip, packet);
  if (parsed == Parsed::packet && fold_checksum(sum_ipv4_header(bytes.data())) != 0) {
    return Parsed::malformed;
  }
  return parsed;
}

inline bool is_version_6(const Grh& header) { return header.version_class_flow >> 28 == 6; }

inline Parsed parse_ipv6(Bytes bytes, Packet& packet) {
  if (bytes.size() < sizeof(Grh) + sizeof(UdpHeader)) {
    return Parsed::other_protocol;
  }
  const auto ip = load<Grh>(bytes.data());
  if (!is_version_6(ip) || ip.next_header != protocol_udp) {
    return Parsed::other_protocol;
  }
  packet.network = Network::ipv6;
  return parse_udp(bytes.subspan(sizeof ip), ip.payload_length, packet);
}

// From the GRH on. Here too the bytes may go on past the packet.
inline Parsed parse_global(Bytes bytes, Packet& packet) {
  if (bytes.size() < sizeof(Grh)) {
    return Parsed::malformed;
  }
  const auto grh = load<Grh>(bytes.data());
  if (!is_version_6(grh) || grh.next_header != protocol_bth ||
      grh.payload_length > bytes.size() - sizeof grh) {
    return Parsed::malformed;
  }
  return parse_transport(bytes.subspan(sizeof grh, grh.payload_length), packet);
}

}  // namespace detail

// Frames have no FCS or VCRC. A reserved opcode parses, with all that follows its BTH as payload.
inline Parsed parse_ethernet(std::span<const std::byte> frame, Packet& packet) {
  using namespace detail;
  if (frame.size() < sizeof(EthernetHeader)) {
    return Parsed::malformed;
  }
  uint16_t type = load<EthernetHeader>(frame.data()).type;
  Bytes rest = frame.subspan(sizeof(EthernetHeader));
  packet.vlan_control = 0;
  if (type == ether_type_vlan && rest.size() >= sizeof(VlanTag)) {
    const auto tag = load<VlanTag>(rest.data());
    packet.vlan_control = tag.control;
    type = tag.type;
    rest = rest.subspan(sizeof tag);
  }
  packet.frame = frame.data();
  packet.network_header = rest.data();
  if (type == ether_type_ipv4) {
    return parse_ipv4(rest, packet);
  }
  if (type == ether_type_roce_v1) {
    packet.network = Network::roce_v1;
    return parse_global(rest, packet);
  }
  return type == ether_type_ipv6 ? parse_ipv6(rest, packet) : Parsed::other_protocol;
}

inline Parsed parse_infiniband(std::span<const std::byte> frame, Packet& packet) {
  using namespace detail;
  if (frame.size() < sizeof(Lrh)) {
    return Parsed::malformed;
  }
  const auto lrh = load<Lrh>(frame.data());
  const size_t length = (lrh.words & Lrh::words_mask) * size_t{4};
  const uint8_t next = lrh.level_next & Lrh::next_mask;
  if (length < sizeof lrh || length > frame.size() || (lrh.lane_version & 0x0f) != 0) {
    return Parsed::malformed;
  }
  const Bytes rest = frame.subspan(sizeof lrh, length - sizeof lrh);
  packet.frame = frame.data();
  packet.network_header = rest.data();
  packet.vlan_control = 0;
  if (next == Lrh::next_bth) {
    packet.network = Network::infiniband;
    return parse_transport(rest, packet);
  }
  if (next != Lrh::next_grh || rest.size() < sizeof(Grh) ||
      load<Grh>(rest.data()).payload_length != rest.size() - sizeof(Grh)) {
    return Parsed::malformed;
  }
  packet.network = Network::infiniband_global;
  return parse_global(rest, packet);
}

}  // namespace rdmadev::wire
