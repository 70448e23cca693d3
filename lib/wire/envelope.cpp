#include "lib/wire/envelope.hpp"

#include <algorithm>

namespace rdmadev::wire {

template <class Header>
void Envelope::append(const Header& header) {
  store(&bytes_[size_], header);
  size_ += sizeof header;
}

Envelope::Envelope(const Addressing& addressing) : network_(addressing.network) {
  if (network_ >= Network::roce_v1) {
    append_ethernet(addressing);
    return;
  }
  const bool global = network_ == Network::infiniband_global;
  append(Lrh{.lane_version = static_cast<uint8_t>(addressing.virtual_lane << 4),
             .level_next = static_cast<uint8_t>(addressing.service_level << 4 |
                                                (global ? Lrh::next_grh : Lrh::next_bth)),
             .destination = addressing.destination.lid,
             .source = addressing.source.lid});
  network_offset_ = size_;
  if (global) {
    append_grh(addressing, protocol_bth);
  }
}

Envelope::Envelope(Network network, std::span<const std::byte> bytes, size_t network_offset)
    : network_(network), size_(bytes.size()), network_offset_(network_offset) {
  std::ranges::copy(bytes, bytes_.begin());
  if (network == Network::ipv4) {
    ipv4_sum_ = sum_ipv4_header(&bytes_[network_offset]);
  }
}

void Envelope::append_ethernet(const Addressing& addressing) {
  const uint16_t type = network_ == Network::ipv4   ? ether_type_ipv4
                        : network_ == Network::ipv6 ? ether_type_ipv6
                                                    : ether_type_roce_v1;
  append(EthernetHeader{addressing.destination.mac, addressing.source.mac,
                        addressing.vlan ? ether_type_vlan : type});
  if (addressing.vlan) {
    vlan_ = *addressing.vlan & vlan_id_mask;
    append(VlanTag{static_cast<uint16_t>(addressing.service_level << vlan_priority_shift | vlan_),
                   type});
  }
  network_offset_ = size_;
  if (network_ == Network::roce_v1) {
    append_grh(addressing, protocol_bth);
    return;
  }
  if (network_ == Network::ipv4) {
    append(Ipv4Header{.version_length = Ipv4Header::no_options,
                      .traffic_class = addressing.traffic_class,
                      .fragment = Ipv4Header::dont_fragment,
                      .hop_limit = addressing.hop_limit,
                      .protocol = protocol_udp,
                      .source = ipv4_of(addressing.source.gid),
                      .destination = ipv4_of(addressing.destination.gid)});
    ipv4_sum_ = sum_ipv4_header(&bytes_[network_offset_]);
  } else {
    append_grh(addressing, protocol_udp);
  }
  // RoCEv2 leaves the UDP checksum zero, over IPv6 too.
  append(UdpHeader{.source_port = addressing.udp_source_port, .destination_port = roce_udp_port});
}

void Envelope::append_grh(const Addressing& addressing, uint8_t next_header) {
  append(Grh{.version_class_flow = uint32_t{6} << 28 | uint32_t{addressing.traffic_class} << 20 |
                                   (addressing.flow_label & 0xfffff),
             .next_header = next_header,
             .hop_limit = addressing.hop_limit,
             .source = addressing.source.gid,
             .destination = addressing.destination.gid});
}

}  // namespace rdmadev::wire
