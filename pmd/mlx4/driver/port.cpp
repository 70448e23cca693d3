#include "pmd/mlx4/driver/port.hpp"

#include "lib/rdmadev/path_rules.hpp"
#include "lib/wire/mad.hpp"

namespace rdmadev::mlx4 {

using hw::Opcode;
using hw::QueryPortOut;
using wire::PortInfo;
using wire::SubnetAttribute;

Result<> Port::start(const Settings& settings) {
  limits_ = RDMADEV_TRY(firmware_.query<QueryPortOut>({Opcode::query_port, port_number}));
  node_guid_ = RDMADEV_TRY(get<wire::NodeInfo>(SubnetAttribute::node_info))
                   .view()
                   .get(wire::NodeInfo::node_guid);
  const auto types = limits_.view().get<hw::PortType>(QueryPortOut::supported_type);
  // A port that can be either is what the firmware's configuration suggests.
  if (types == hw::PortType::eth ||
      (types != hw::PortType::ib && limits_.view().get<bool>(QueryPortOut::suggests_eth))) {
    RDMADEV_TRY(start_ethernet(settings));
  } else if (!settings.addresses.empty() || settings.vlan != 0 || settings.roce_version != 0) {
    return fail(EINVAL, "its port is InfiniBand, which takes no ip=, vlan= or roce=");
  } else {
    gids_.resize(1);
    pkeys_.resize(1U << limits_.view().get(QueryPortOut::log_max_pkeys));
    RDMADEV_TRY(
        set_capabilities(RDMADEV_TRY(port_info()).view().get(PortInfo::capability_mask), true));
    RDMADEV_TRY(read_subnet_tables());
  }
  RDMADEV_TRY(firmware_.execute({Opcode::init_port, port_number}));
  up_ = true;
  return {};
}

Result<> Port::stop() {
  return up_ ? firmware_.execute(
                   {.opcode = Opcode::close_port, .modifier = port_number, .releases = true})
             : Result<>{};
}

Result<> Port::start_ethernet(const Settings& settings) {
  using hw::SetPortGeneral;
  const bool has_v2 = caps_.has_extension(hw::bmme::roce_v1_v2);
  if (!caps_.has(hw::dev_cap::iboe) || (settings.roce_version == 2 && !has_v2)) {
    return fail(EOPNOTSUPP,
                "the card does not offer this RoCE: v2 needs a ConnectX-3 Pro, and v1 firmware "
                "that has it");
  }
  if (const uint32_t room =
          std::min(1U << limits_.view().get(QueryPortOut::log_max_gids), hw::port_table_size);
      settings.addresses.size() > room) {
    return fail(EINVAL, "it has room for {} addresses, not {}", room, settings.addresses.size());
  }
  roce_version_ = has_v2 && settings.roce_version != 1 ? 2 : 1;
  mac_ = load<wire::Mac>(limits_.view().at(QueryPortOut::mac).data());
  vlan_ = settings.vlan != 0 ? std::optional{settings.vlan} : std::nullopt;
  std::ranges::transform(settings.addresses, std::back_inserter(gids_),
                         [](const rdmadev_gid& gid) { return std::to_array(gid.raw); });
  if (gids_.empty()) {
    gids_.push_back(wire::link_local_gid(wire::guid_of(mac_)));
  }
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
                            .modifier = uint32_t{to_underlying(part)} << 8 | port_number,
                            .op_modifier = hw::set_port_eth,
                            .input = std::move(contents)});
}

// Paths name the first entry of the MAC table, and the first regular one of the VLAN table.
Result<> Port::set_addresses() {
  using hw::RoceAddrEntry;
  Record<hw::MacEntry> mac;
  store(mac.view().set(hw::MacEntry::valid, true).at(hw::MacEntry::mac).data(), mac_);
  RDMADEV_TRY(set(hw::SetPortPart::mac_table, mailbox_of(mac)));
  if (vlan_) {
    Mailbox vlans(size_t{hw::port_table_size} * hw::VlanEntry::size_bytes);
    View<hw::VlanEntry>{&vlans[hw::first_regular_vlan_index * hw::VlanEntry::size_bytes]}
        .set(hw::VlanEntry::valid, true)
        .set(hw::VlanEntry::vlan, *vlan_);
    RDMADEV_TRY(set(hw::SetPortPart::vlan_table, std::move(vlans)));
  }
  const bool versioned = caps_.has_extension(hw::bmme::roce_v1_v2);
  const size_t entry_size = versioned ? RoceAddrEntry::size_bytes : hw::GidEntry::size_bytes;
  Mailbox table(gids_.size() * entry_size);
  for (size_t index = 0; index < gids_.size(); ++index) {
    store(&table[index * entry_size], gids_[index]);
    if (is_roce_v2()) {
      View<RoceAddrEntry>{&table[index * entry_size]}
          .set(RoceAddrEntry::version, 2)
          .set(RoceAddrEntry::type, !wire::is_ipv4(gids_[index]));
    }
  }
  return set(versioned ? hw::SetPortPart::roce_addr : hw::SetPortPart::gid_table, std::move(table));
}

Result<std::array<std::byte, 64>> Port::get_data(SubnetAttribute attribute, uint32_t modifier) {
  using wire::MadHeader;
  Mailbox request(wire::mad_size);
  View<MadHeader>{request.data()}
      .set(MadHeader::base_version, 1)
      .set(MadHeader::mgmt_class, wire::mad_class::subnet)
      .set(MadHeader::class_version, 1)
      .set(MadHeader::method, wire::mad_method::get)
      .set(MadHeader::attribute, attribute)
      .set(MadHeader::modifier, modifier);
  const auto reply = RDMADEV_TRY(firmware_.query<wire::Smp>(
      {.opcode = Opcode::mad_ifc,
       .modifier = port_number,
       .op_modifier = hw::mad_ifc::ignore_mkey | hw::mad_ifc::ignore_bkey,
       .input = std::move(request)}));
  if (const uint32_t status =
          ConstView<MadHeader>{reply.view().bytes().data()}.get(MadHeader::status)) {
    return fail(EIO, "the firmware answered a query for its {} with status {:#x}",
                name_of(attribute), status);
  }
  return load<std::array<std::byte, 64>>(reply.view().at(wire::Smp::data).data());
}

// With one virtual lane, a header needs no table from service levels to lanes.
Result<> Port::set_capabilities(uint32_t mask, bool first_time) {
  using hw::SetPortIb;
  Record<SetPortIb> request;
  request.view().set(SetPortIb::capability_mask, mask);
  if (first_time) {
    request.view()
        .set(SetPortIb::change_mtu_cap, true)
        .set(SetPortIb::mtu_cap, limits_.view().get(QueryPortOut::ib_mtu))
        .set(SetPortIb::change_vl_cap, true)
        .set(SetPortIb::vl_cap, 1);
  }
  return firmware_.execute({.opcode = Opcode::set_port,
                            .modifier = port_number,
                            .op_modifier = hw::set_port_ib,
                            .input = mailbox_of(request)});
}

Result<> Port::read_subnet_tables() {
  constexpr size_t pkeys_per_block = 32;
  std::array<std::byte, 64> block{};
  for (size_t index = 0; index < pkeys_.size(); ++index) {
    if (index % pkeys_per_block == 0) {
      block = RDMADEV_TRY(get_data(SubnetAttribute::pkey_table, index / pkeys_per_block));
    }
    pkeys_[index] = load<Be16>(&block[index % pkeys_per_block * sizeof(Be16)]);
  }
  const Be64 prefix = RDMADEV_TRY(port_info()).view().get(PortInfo::gid_prefix);
  block = RDMADEV_TRY(get_data(SubnetAttribute::guid_info, 0));
  gids_[0] = std::bit_cast<wire::Gid>(std::array{prefix, load<Be64>(block.data())});
  return {};
}

Result<rdmadev_port_info> Port::query() {
  rdmadev_port_info info{.gid_count = static_cast<uint32_t>(gids_.size()),
                         .roce_version = roce_version_};
  if (is_ethernet()) {
    const auto now = RDMADEV_TRY(firmware_.query<QueryPortOut>({Opcode::query_port, port_number}));
    info.link_layer = RDMADEV_LINK_LAYER_ETHERNET;
    info.state =
        now.view().get<bool>(QueryPortOut::link_up) ? RDMADEV_PORT_ACTIVE : RDMADEV_PORT_DOWN;
    info.active_mtu = active_mtu_;
    store(info.mac, mac_);
    return info;
  }
  const auto now = RDMADEV_TRY(port_info());
  info.link_layer = RDMADEV_LINK_LAYER_INFINIBAND;
  info.state = now.view().get(PortInfo::state);
  info.lid = now.view().get(PortInfo::lid);
  // Until a subnet manager has been by, the port knows only its own limit.
  info.active_mtu =
      128U << now.view().get(info.state == RDMADEV_PORT_ACTIVE ? PortInfo::neighbour_mtu
                                                               : PortInfo::mtu_cap);
  return info;
}

Result<rdmadev_gid> Port::gid(uint32_t index) const {
  if (index >= gids_.size()) {
    return fail(EINVAL, "there is no GID {}: the port has {}", index, gids_.size());
  }
  return std::bit_cast<rdmadev_gid>(gids_[index]);
}

}  // namespace rdmadev::mlx4
