#include "pmd/mlx4/driver/port.hpp"

namespace rdmadev::mlx4 {

using hw::Opcode;
using hw::QueryPortOut;
using wire::PortInfo;
using wire::SubnetAttribute;

Result<> Port::start(const Settings& settings) {
  number_ = settings.physical_port;
  if (number_ > caps_[Capabilities::Fields::num_ports]) {
    return fail(EINVAL, "the card has no port {}: leave out phys_port=", number_);
  }
  limits_ = RDMADEV_TRY(firmware_.query<QueryPortOut>({Opcode::query_port, number_}));
  node_guid_ = RDMADEV_TRY(get<wire::NodeInfo>(SubnetAttribute::node_info))
                   .view()
                   .get(wire::NodeInfo::node_guid);
  // No command sets the type. Like Linux, we only go on with the SET_PORT of the one or the other.
  const hw::PortType type = RDMADEV_TRY(choose_type(settings));
  RDMADEV_TRY(type == hw::PortType::eth ? start_ethernet(settings) : start_infiniband(settings));
  RDMADEV_TRY(firmware_.execute({Opcode::init_port, number_}));
  up_ = true;
  return {};
}

Result<> Port::stop() {
  return up_ ? firmware_.execute(
                   {.opcode = Opcode::close_port, .modifier = number_, .releases = true})
             : Result<>{};
}

Result<> Port::start_infiniband(const Settings& settings) {
  if (const Result<> fits = PortAddresses::check_infiniband(settings); !fits) {
    const bool can_be_ethernet =
        limits_.view().get<hw::PortType>(QueryPortOut::supported_type) != hw::PortType::ib;
    return fail(fits.error().code, "{}{}", fits.error().message,
                can_be_ethernet ? "; port_type=eth makes it Ethernet" : "");
  }
  own_.gids.resize(1);
  pkeys_.resize(1U << limits_.view().get(QueryPortOut::log_max_pkeys));
  RDMADEV_TRY(
      set_capabilities(RDMADEV_TRY(port_info()).view().get(PortInfo::capability_mask), true));
  return read_subnet_tables();
}

// Linux gives these commands in mlx4_SET_PORT_general() and mlx4_config_roce_v2_port().
Result<> Port::start_ethernet(const Settings& settings) {
  using hw::SetPortGeneral;
  const bool has_v2 = caps_.has_extension(hw::bmme::roce_v1_v2);
  if (!caps_.has(hw::dev_cap::iboe) || (settings.roce_version == 2 && !has_v2)) {
    return fail(EOPNOTSUPP,
                "the card does not offer this RoCE: v2 needs a ConnectX-3 Pro, and v1 firmware "
                "that has it");
  }
  own_ = RDMADEV_TRY(PortAddresses::for_roce(
      settings, has_v2 && settings.roce_version != 1 ? 2 : 1,
      load<wire::Mac>(limits_.view().at(QueryPortOut::mac).data()),
      std::min(1U << limits_.view().get(QueryPortOut::log_max_gids), hw::port_table_size)));
  largest_frame_ =
      std::clamp(limits_.view().get(QueryPortOut::eth_mtu), hw::ethernet_frame_overhead,
                 settings.ethernet_mtu + hw::ethernet_frame_overhead);
  active_mtu_ = RDMADEV_TRY(roce_path_mtu(largest_frame_ - hw::ethernet_frame_overhead));

  // RoCE wants a link that pauses rather than drops.
  Record<SetPortGeneral> general;
  general.view()
      .set(SetPortGeneral::v_mtu, true)
      .set(SetPortGeneral::mtu, largest_frame_)
      .set(SetPortGeneral::v_pptx, true)
      .set(SetPortGeneral::pptx, true)
      .set(SetPortGeneral::v_pprx, true)
      .set(SetPortGeneral::pprx, true)
      .set(SetPortGeneral::v_roce_mode, has_v2)
      .set(SetPortGeneral::roce_mode, has_v2 ? hw::roce_mode_v1_v2 : 0);
  RDMADEV_TRY(set(hw::SetPortPart::general, mailbox_of(general)));
  if (has_v2) {
    Record<hw::ConfigDev> udp;
    udp.view()
        .set(hw::ConfigDev::update_roce_v2_udp_dport, true)
        .set(hw::ConfigDev::roce_v2_udp_dport, wire::roce_udp_port);
    RDMADEV_TRY(firmware_.execute({.opcode = Opcode::config_dev, .input = mailbox_of(udp)}));
  }
  return set_addresses();
}

Result<> Port::set(hw::SetPortPart part, Mailbox contents) {
  return firmware_.execute({.opcode = Opcode::set_port,
                            .modifier = uint32_t{to_underlying(part)} << 8 | number_,
                            .op_modifier = hw::set_port_eth,
                            .input = std::move(contents)});
}

// Paths name the first entry of the MAC table, and the first regular one of the VLAN table.
Result<> Port::set_addresses() {
  Record<hw::MacEntry> mac;
  store(mac.view().set(hw::MacEntry::valid, true).at(hw::MacEntry::mac).data(), own_.mac);
  RDMADEV_TRY(set(hw::SetPortPart::mac_table, mailbox_of(mac)));
  if (own_.vlan) {
    Mailbox vlans(size_t{hw::port_table_size} * hw::VlanEntry::size_bytes);
    View<hw::VlanEntry>{&vlans[hw::first_regular_vlan_index * hw::VlanEntry::size_bytes]}
        .set(hw::VlanEntry::valid, true)
        .set(hw::VlanEntry::vlan, *own_.vlan);
    RDMADEV_TRY(set(hw::SetPortPart::vlan_table, std::move(vlans)));
  }
  return write_gid_table(own_.gids);
}

Result<> Port::set_gid(uint32_t index, const rdmadev_gid& gid) {
  std::vector<wire::Gid> table = own_.gids_with(index, gid);
  RDMADEV_TRY(write_gid_table(table));
  own_.gids = std::move(table);
  return {};
}

// The card takes only the whole table, in which an unused entry is all zeros. See Linux's
// mlx4_ib_update_gids().
Result<> Port::write_gid_table(std::span<const wire::Gid> gids) {
  using hw::RoceAddrEntry;
  const bool versioned = caps_.has_extension(hw::bmme::roce_v1_v2);
  const size_t entry_size = versioned ? RoceAddrEntry::size_bytes : hw::GidEntry::size_bytes;
  Mailbox table(gids.size() * entry_size);
  for (size_t index = 0; index < gids.size(); ++index) {
    store(&table[index * entry_size], gids[index]);
    if (is_roce_v2() && gids[index] != wire::Gid{}) {
      View<RoceAddrEntry>{&table[index * entry_size]}
          .set(RoceAddrEntry::version, 2)
          .set(RoceAddrEntry::type, !wire::is_ipv4(gids[index]));
    }
  }
  return set(versioned ? hw::SetPortPart::roce_addr : hw::SetPortPart::gid_table, std::move(table));
}

Result<uint32_t> Port::speed_mbps() {
  using enum hw::EthernetSpeed;
  // Linux's MLX4_EN_SPEED_MASK. The other bits are not part of the speed.
  constexpr uint32_t speed_bits = 0x6f;
  const auto now = RDMADEV_TRY(firmware_.query<QueryPortOut>({Opcode::query_port, number_}));
  switch (static_cast<hw::EthernetSpeed>(now.view().get(QueryPortOut::link_speed) & speed_bits)) {
    case speed_100m:
      return 100;
    case speed_1g:
      return 1'000;
    case speed_10g_xaui:
    case speed_10g_xfi:
      return 10'000;
    case speed_20g:
      return 20'000;
    case speed_40g:
      return 40'000;
    case speed_56g:
      return 56'000;
  }
  return 0;
}

Result<rdmadev_port_info> Port::query() {
  if (is_ethernet()) {
    const auto now = RDMADEV_TRY(firmware_.query<QueryPortOut>({Opcode::query_port, number_}));
    return own_.describe_roce(now.view().get<bool>(QueryPortOut::link_up), active_mtu_);
  }
  const auto now = RDMADEV_TRY(port_info());
  rdmadev_port_info info{.link_layer = RDMADEV_LINK_LAYER_INFINIBAND, .gid_count = 1};
  info.state = now.view().get(PortInfo::state);
  info.lid = now.view().get(PortInfo::lid);
  // Until a subnet manager has been by, the port knows only its own limit.
  info.active_mtu =
      128U << now.view().get(info.state == RDMADEV_PORT_ACTIVE ? PortInfo::neighbour_mtu
                                                               : PortInfo::mtu_cap);
  return info;
}

}  // namespace rdmadev::mlx4
