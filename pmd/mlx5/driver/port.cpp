#include "pmd/mlx5/driver/port.hpp"

#include "pmd/mlx5/driver/access_register.hpp"

namespace rdmadev::mlx5 {
namespace {

using Cap = hw::CmdHcaCap;
using Nic = hw::NicVportContext;
using ModifyNic = hw::ModifyNicVportContextIn;
using Select = hw::ModifyNicVportFieldSelect;

// The device's MTU counts the Ethernet header, a VLAN tag and the FCS.
constexpr uint32_t ethernet_overhead = 22;

Result<Record<hw::PmtuReg>> access_mtu(Firmware& firmware, hw::AccessRegisterOpMod op_mod,
                                       uint32_t admin_mtu = 0) {
  Record<hw::PmtuReg> value;
  value.view().set(hw::PmtuReg::local_port, port_number).set(hw::PmtuReg::admin_mtu, admin_mtu);
  return access_register(firmware, hw::RegisterId::pmtu, op_mod, value);
}

Command modify_nic(Field<Select> selector, Field<Nic> field, uint32_t value) {
  Command command = Command::make<ModifyNic>(hw::Opcode::modify_nic_vport_context);
  command.in<ModifyNic>().at(ModifyNic::field_select).set(selector, true);
  command.in<ModifyNic>().at(ModifyNic::nic_vport_context).set(field, value);
  return command;
}

}  // namespace

Result<> Port::start(const Settings& settings) {
  return caps_.is_ethernet() ? start_ethernet(settings) : start_infiniband(settings);
}

Result<> Port::start_infiniband(const Settings& settings) {
  RDMADEV_TRY(PortAddresses::check_infiniband(settings));
  if (caps_[Cap::ib_virt] == 0) {
    return fail(EOPNOTSUPP,
                "the firmware lacks ib_virt, which an InfiniBand port needs: update it");
  }
  node_guid_ = RDMADEV_TRY(query_infiniband()).view().get(hw::HcaVportContext::node_guid);
  return {};
}

Result<> Port::start_ethernet(const Settings& settings) {
  if (settings.roce_version == 1) {
    return fail(EOPNOTSUPP, "the mlx5 driver speaks only RoCE v2");
  }
  if ((caps_[hw::RoceCap::roce_version] & hw::roce_version_2_cap) == 0) {
    return fail(EOPNOTSUPP, "the firmware offers no RoCEv2: enable RoCE in it, or update it");
  }
  using Out = hw::QueryNicVportContextOut;
  const Command reply = RDMADEV_TRY(firmware_.run(
      Command::make<hw::QueryNicVportContextIn, Out>(hw::Opcode::query_nic_vport_context)));
  const auto nic = reply.out<Out>().at(Out::nic_vport_context);
  node_guid_ = nic.get(Nic::node_guid);
  // The port's own MAC needs no entry in the card's L2 table, nor RoCE any steering.
  const auto mac =
      load<wire::Mac>(nic.at(Nic::permanent_address).bytes().last<sizeof(wire::Mac)>().data());
  if (mac == wire::Mac{}) {
    return fail(EADDRNOTAVAIL, "it has no MAC: give it one with 'ip link set PF vf N mac MAC'");
  }
  own_ = RDMADEV_TRY(
      PortAddresses::for_roce(settings, 2, mac, caps_[hw::RoceCap::roce_address_table_size]));

  RDMADEV_TRY(enable_roce(true));
  RDMADEV_TRY(set_mtu(settings.ethernet_mtu));
  RDMADEV_TRY(set_link_up());
  for (uint32_t index = 0; index < own_.gids.size(); ++index) {
    RDMADEV_TRY(set_address(index, own_.gids[index], settings.vlan));
  }
  return {};
}

Result<> Port::stop() { return roce_enabled_ ? enable_roce(false) : Result<>{}; }

Result<> Port::enable_roce(bool enabled) {
  RDMADEV_TRY(firmware_.execute(modify_nic(Select::roce_en, Nic::roce_en, enabled)));
  roce_enabled_ = enabled;
  return {};
}

// The physical port and the function's view of it each have an MTU.
Result<> Port::set_mtu(uint32_t limit) {
  const auto port = RDMADEV_TRY(access_mtu(firmware_, hw::AccessRegisterOpMod::read));
  const uint32_t mtu = std::min(limit + ethernet_overhead, port.view().get(hw::PmtuReg::max_mtu));
  active_mtu_ = RDMADEV_TRY(roce_path_mtu(std::max(mtu, ethernet_overhead) - ethernet_overhead));
  RDMADEV_TRY(access_mtu(firmware_, hw::AccessRegisterOpMod::write, mtu));
  largest_frame_ = mtu;
  return firmware_.execute(modify_nic(Select::mtu, Nic::mtu, mtu));
}

Result<> Port::set_link_up() {
  Record<hw::PaosReg> status;
  status.view()
      .set(hw::PaosReg::local_port, port_number)
      .set(hw::PaosReg::admin_status, hw::PortStatus::up)
      .set(hw::PaosReg::ase, true);
  RDMADEV_TRY(
      access_register(firmware_, hw::RegisterId::paos, hw::AccessRegisterOpMod::write, status));
  return {};
}

Result<> Port::set_address(uint32_t index, const wire::Gid& gid, uint16_t vlan) {
  using In = hw::SetRoceAddressIn;
  using Address = hw::RoceAddrLayout;
  Command command = Command::naming(hw::Opcode::set_roce_address, In::roce_address_index, index);
  // Firmware that does not count ports wants the field clear.
  command.in<In>().set(In::vhca_port_num, caps_[Cap::num_vhca_ports] != 0 ? port_number : 0);
  const auto address = command.in<In>().at(In::roce_address);
  store(address.at(Address::source_l3_address).data(), gid);
  store(address.bytes().data() + Address::source_mac_47_32.bit / 8, own_.mac);
  address.set(Address::vlan_valid, vlan != 0)
      .set(Address::vlan_id, vlan)
      .set(Address::roce_version, hw::RoceVersion::v2)
      .set(Address::roce_l3_type, wire::is_ipv4(gid) ? hw::RoceL3Type::ipv4 : hw::RoceL3Type::ipv6);
  return firmware_.execute(std::move(command));
}

Result<Record<hw::HcaVportContext>> Port::query_infiniband() {
  using Out = hw::QueryHcaVportContextOut;
  const Command reply = RDMADEV_TRY(firmware_.run(
      Command::make<hw::QueryHcaVportContextIn, Out>(hw::Opcode::query_hca_vport_context)));
  return Record<hw::HcaVportContext>{reply.out<Out>().at(Out::hca_vport_context)};
}

Result<rdmadev_port_info> Port::query() {
  if (!caps_.is_ethernet()) {
    rdmadev_port_info info{};
    const auto context = RDMADEV_TRY(query_infiniband());
    info.link_layer = RDMADEV_LINK_LAYER_INFINIBAND;
    info.state = context.view().get(hw::HcaVportContext::vport_state);
    info.lid = context.view().get(hw::HcaVportContext::lid);
    info.gid_count = 1;
    // Until a subnet manager has been by, the port knows only its own limit.
    const auto mtu = RDMADEV_TRY(access_mtu(firmware_, hw::AccessRegisterOpMod::read));
    info.active_mtu = mtu.view().get(info.state == RDMADEV_PORT_ACTIVE ? hw::PmtuReg::oper_mtu
                                                                       : hw::PmtuReg::max_mtu);
    return info;
  }
  using Out = hw::QueryVportStateOut;
  const Command reply = RDMADEV_TRY(
      firmware_.run(Command::make<hw::QueryVportStateIn, Out>(hw::Opcode::query_vport_state)));
  const bool up = reply.out<Out>().get<hw::VportState>(Out::state) == hw::VportState::up;
  return own_.describe_roce(up, active_mtu_);
}

// PTYS has a bit for each link mode, as in Linux's enum mlx5e_link_mode.
Result<uint32_t> Port::speed_mbps() {
  using hw::PtysReg;
  constexpr auto modes = [](auto... bits) { return ((1U << bits) | ...); };
  constexpr std::array<std::pair<uint32_t, uint32_t>, 9> speeds{{
      {100, modes(24)},
      {1'000, modes(0, 1, 25)},
      {10'000, modes(2, 3, 4, 12, 13, 14, 26)},
      {20'000, modes(5)},
      {25'000, modes(27, 28, 29)},
      {40'000, modes(6, 7, 15, 16)},
      {50'000, modes(18, 30, 31)},
      {56'000, modes(8)},
      {100'000, modes(20, 21, 22, 23)},
  }};
  Record<PtysReg> link;
  link.view().set(PtysReg::local_port, port_number).set(PtysReg::proto_mask, hw::PtysProtocol::en);
  link = RDMADEV_TRY(
      access_register(firmware_, hw::RegisterId::ptys, hw::AccessRegisterOpMod::read, link));
  for (const auto& [mbps, its_modes] : speeds) {
    if ((link.view().get(PtysReg::eth_proto_oper) & its_modes) != 0) {
      return mbps;
    }
  }
  return 0;
}

Result<rdmadev_gid> Port::gid(uint32_t index) {
  if (caps_.is_ethernet()) {
    return std::bit_cast<rdmadev_gid>(own_.gids[index]);
  }
  using Out = hw::QueryHcaVportGidOut;
  Command reply = RDMADEV_TRY(firmware_.run(Command::make<hw::QueryHcaVportGidIn, Out>(
      hw::Opcode::query_hca_vport_gid, 0, sizeof(rdmadev_gid))));
  return load<rdmadev_gid>(&reply.output()[Out::size_bytes]);
}

Result<> Port::set_gid(uint32_t index, const rdmadev_gid& gid) {
  std::vector<wire::Gid> table = own_.gids_with(index, gid);
  RDMADEV_TRY(set_address(index, table[index], own_.vlan.value_or(0)));
  own_.gids = std::move(table);
  return {};
}

Result<rdmadev_path> Port::loopback_path() {
  rdmadev_path path{.dlid = RDMADEV_TRY(query()).lid};
  if (caps_.is_ethernet()) {
    store(&path.dgid, own_.gids.front());
    store(path.dmac, own_.mac);
  }
  return path;
}

}  // namespace rdmadev::mlx5
