#include "lib/emu/engine/route.hpp"

#include <algorithm>

namespace rdmadev::emu {
namespace {

template <class Predicate>
bool any_address(const Port& port, const Predicate& matches) {
  return std::ranges::any_of(port.addresses(), [&](const std::optional<LocalAddress>& address) {
    return address && matches(*address);
  });
}

Network network_of(const Port& port, const Path& path) {
  if (port.link_layer() == LinkLayer::infiniband) {
    return path.global ? Network::infiniband_global : Network::infiniband;
  }
  if (const LocalAddress* source = port.address(path.source_index); source && source->roce_v1) {
    return Network::roce_v1;
  }
  return wire::is_ipv4(path.gid) ? Network::ipv4 : Network::ipv6;
}

bool leads_back(const Port& port, const Path& path) {
  if (port.link_layer() == LinkLayer::infiniband) {
    return port.has_lid(path.lid);
  }
  return path.mac == port.mac() || port.has_mac(path.mac) ||
         any_address(port, [&](const LocalAddress& address) { return address.mac == path.mac; });
}

}  // namespace

Route find_route(const Port& port, TxQueues& tx_queues, const Path& path, bool subnet_management) {
  const bool directed = subnet_management && path.lid == wire::permissive_lid;
  const auto source_lid = static_cast<uint16_t>(port.lid() | port.path_bits(path.path_bits));
  wire::Addressing addressing{
      .network = network_of(port, path),
      .source = {.lid = directed ? wire::permissive_lid : source_lid},
      .destination = {path.gid, path.mac, path.lid},
      .service_level = path.service_level,
      .virtual_lane = subnet_management ? wire::Lrh::management_lane : uint8_t{0},
      .traffic_class = path.traffic_class,
      .hop_limit = path.hop_limit,
      .flow_label = path.flow_label,
      .udp_source_port = path.udp_source_port,
  };
  if (addressing.network != Network::infiniband) {
    const LocalAddress* source = port.address(path.source_index);
    if (source == nullptr ||
        (!source->roce_v1 && wire::is_ipv4(source->gid) != wire::is_ipv4(path.gid))) {
      return {};
    }
    addressing.source.gid = source->gid;
    addressing.source.mac = source->any_link ? path.source_mac : source->mac;
    addressing.vlan = source->any_link ? path.vlan : source->vlan;
  }
  return {leads_back(port, path) ? &tx_queues.loopback : &tx_queues.external,
          wire::Envelope{addressing},
          {port.link_layer() == LinkLayer::infiniband ? path.lid : wire::number_of(path.mac)}};
}

bool is_addressed_to(const Port& port, const wire::Packet& packet) {
  if (packet.on_ethernet()) {
    const wire::Gid gid = packet.destination_gid();
    return any_address(port, [&](const LocalAddress& address) {
      if (address.gid != gid || address.roce_v1 != (packet.network == Network::roce_v1)) {
        return false;
      }
      const wire::Mac mac = packet.ethernet().destination;
      const uint16_t vlan = packet.vlan_control & wire::vlan_id_mask;
      return address.any_link ? port.has_mac(mac)
                              : address.mac == mac && address.vlan.value_or(0) == vlan;
    });
  }
  const uint16_t lid = packet.lrh().destination;
  if (!port.has_lid(lid) && (lid != wire::permissive_lid || packet.destination_qp() != 0)) {
    return false;
  }
  // A virtual function does not know the subnet administrator's own GID, and uses this GUID.
  constexpr uint64_t sa_well_known_guid = 0x0200'0000'0000'0002;
  return packet.network == Network::infiniband ||
         load<Be64>(&packet.destination_gid()[sizeof(uint64_t)]) == sa_well_known_guid ||
         any_address(port, [&](const LocalAddress& address) {
           return address.gid == packet.destination_gid();
         });
}

Source source_of(const wire::Packet& packet, uint32_t source_qp) {
  Source source{.qp = source_qp, .pkey = packet.pkey(), .network = packet.network};
  if (!packet.on_ethernet()) {
    source.lid = packet.lrh().source;
    source.destination_low_bits = static_cast<uint8_t>(packet.lrh().destination);
    source.service_level = packet.lrh().level_next >> 4;
    return source;
  }
  std::memcpy(&source.mac, packet.frame + offsetof(wire::EthernetHeader, source),
              sizeof source.mac);
  if (load<Be16>(packet.frame + offsetof(wire::EthernetHeader, type)) == wire::ether_type_vlan) {
    source.vlan = packet.vlan_control & wire::vlan_id_mask;
    source.service_level = packet.vlan_control >> wire::vlan_priority_shift;
  }
  return source;
}

}  // namespace rdmadev::emu
