// What a port is called on its network, and the headers that follow from that for a path.
#pragma once

#include <fmt/ranges.h>

#include "lib/rdmadev/path_rules.hpp"
#include "lib/rdmadev/settings.hpp"
#include "lib/wire/envelope.hpp"

namespace rdmadev {

struct PortAddresses {
  static Result<> check_infiniband(const Settings& settings) {
    if (!settings.addresses.empty() || settings.vlan != 0 || settings.roce_version != 0) {
      return fail(EINVAL, "its port is InfiniBand, which takes no ip=, vlan= or roce=");
    }
    if (!settings.ethernet.given_key.empty()) {
      return fail(EINVAL,
                  "its port is InfiniBand, which takes no {}=", settings.ethernet.given_key);
    }
    return {};
  }

  static Result<PortAddresses> for_roce(const Settings& settings, uint32_t version,
                                        const wire::Mac& mac, uint32_t table_size) {
    // A path has 8 bits for the index, and their last value is RDMADEV_NET_ANY_GID.
    const uint32_t room = std::min<uint32_t>(table_size, UINT8_MAX);
    if (settings.addresses.size() > room) {
      return fail(EINVAL, "it has room for {} addresses, not {}", room, settings.addresses.size());
    }
    if (settings.mac && *settings.mac != mac) {
      return fail(EINVAL,
                  "its MAC is {:02x}, and mac= is only for a virtual function that has none",
                  fmt::join(mac, ":"));
    }
    PortAddresses own{.roce_version = version,
                      .mac = mac,
                      .vlan = settings.vlan != 0 ? std::optional{settings.vlan} : std::nullopt,
                      .max_gids = room};
    for (const rdmadev_gid& address : settings.addresses) {
      own.gids.push_back(std::to_array(address.raw));
    }
    if (own.gids.empty()) {
      own.gids.push_back(wire::link_local_gid(wire::guid_of(mac)));
    }
    return own;
  }

  // The table as it is after Hca::set_gid().
  std::vector<wire::Gid> gids_with(uint32_t index, const rdmadev_gid& gid) const {
    std::vector<wire::Gid> table = gids;
    table.resize(std::max<size_t>(table.size(), index + 1));
    table[index] = std::to_array(gid.raw);
    return table;
  }

  // The source must exist, and RoCEv2 carries a packet in one version of IP.
  Result<> check_family(const rdmadev_path& path) const {
    if (roce_version != 0 && gids[path.sgid_index] == wire::Gid{}) {
      return fail(EADDRNOTAVAIL, "the address of GID {} has been removed", path.sgid_index);
    }
    if (roce_version == 2 &&
        wire::is_ipv4(gids[path.sgid_index]) != wire::is_ipv4(std::to_array(path.dgid.raw))) {
      return fail(EINVAL, "of dgid and GID {}, one is IPv4 and the other IPv6", path.sgid_index);
    }
    return {};
  }

  wire::Addressing addressing(const rdmadev_path& path) const {
    using enum wire::Network;
    const wire::Gid& own = gids[path.sgid_index];
    wire::Network network = is_global(path) ? infiniband_global : infiniband;
    if (roce_version != 0) {
      network = roce_version == 1 ? roce_v1 : wire::is_ipv4(own) ? ipv4 : ipv6;
    }
    return {.network = network,
            .source = {own, mac},
            .destination = {std::to_array(path.dgid.raw), std::to_array(path.dmac), path.dlid},
            .vlan = vlan,
            .service_level = path.sl,
            .traffic_class = path.traffic_class,
            .hop_limit = hop_limit_of(path),
            .flow_label = path.flow_label,
            .udp_source_port = udp_port_of(path.flow_label)};
  }

  // What rdmadev_query_port() says of an Ethernet port.
  rdmadev_port_info describe_roce(bool link_is_up, uint32_t path_mtu) const {
    rdmadev_port_info info{.state = link_is_up ? RDMADEV_PORT_ACTIVE : RDMADEV_PORT_DOWN,
                           .link_layer = RDMADEV_LINK_LAYER_ETHERNET,
                           .active_mtu = path_mtu,
                           .gid_count = static_cast<uint32_t>(gids.size()),
                           .roce_version = roce_version};
    store(info.mac, mac);
    return info;
  }

  uint32_t roce_version = 0;  // 0 on InfiniBand
  wire::Mac mac{};
  std::optional<uint16_t> vlan;
  uint32_t max_gids = 1;
  std::vector<wire::Gid> gids;  // all zeros where an address has been removed
};

}  // namespace rdmadev
