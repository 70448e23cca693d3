#include "pmd/mlx5/driver/port.hpp"

#include <rte_ether.h>

#include <cstdlib>

#include "pmd/mlx5/driver/fec.hpp"
#include "pmd/mlx5/driver/link_modes.hpp"
#include "pmd/mlx5/driver/model_log.hpp"
#include "pmd/mlx5/driver/nic_vport.hpp"
#include "pmd/mlx5/driver/priorities.hpp"

namespace rdmadev::mlx5 {
namespace {

using Cap = hw::CmdHcaCap;
using Nic = hw::NicVportContext;
using ModifyNic = hw::ModifyNicVportContextIn;
using Select = hw::ModifyNicVportFieldSelect;

// The device's MTU counts the Ethernet header, a VLAN tag and the FCS.
constexpr uint32_t ethernet_overhead = 22;

Result<Record<hw::PmtuReg>> read_port_mtu(Firmware& firmware) {
  return read_register(firmware, hw::RegisterId::pmtu, for_port<hw::PmtuReg>());
}

// Unicast, and locally administered.
wire::Mac random_local_mac() {
  wire::Mac mac{};
  arc4random_buf(mac.data(), mac.size());
  mac[0] = (mac[0] & ~RTE_ETHER_GROUP_ADDR) | RTE_ETHER_LOCAL_ADMIN_ADDR;
  return mac;
}

Command modify_nic(Field<Select> selector, Field<Nic> field, uint32_t value) {
  Command command = Command::make<ModifyNic>(hw::Opcode::modify_nic_vport_context);
  command.in<ModifyNic>().at(ModifyNic::field_select).set(selector, true);
  command.in<ModifyNic>().at(ModifyNic::nic_vport_context).set(field, value);
  return command;
}

}  // namespace

Result<> Port::start(const Settings& settings) {
  features_ = RDMADEV_TRY(PortFeatures::query(firmware_, caps_));
  return caps_.is_ethernet() ? start_ethernet(settings) : start_infiniband(settings);
}

Result<> Port::start_infiniband(const Settings& settings) {
  RDMADEV_TRY(PortAddresses::check_infiniband(settings));
  if (caps_[Cap::ib_virt] == 0) {
    return fail(EOPNOTSUPP,
                "the firmware lacks ib_virt, which an InfiniBand port needs: update it");
  }
  const auto context = RDMADEV_TRY(query_infiniband());
  node_guid_ = context.view().get(hw::HcaVportContext::node_guid);
  requires_grh_ = context.view().get<bool>(hw::HcaVportContext::grh_required);
  return {};
}

Result<> Port::start_ethernet(const Settings& settings) {
  if (settings.log_model) {
    log_model_of_mtu(settings.ethernet_mtu);
  }
  if (settings.roce_version == 1) {
    return fail(EOPNOTSUPP, "the mlx5 driver speaks only RoCE v2");
  }
  if ((caps_[hw::RoceCap::roce_version] & hw::roce_version_2_cap) == 0) {
    return fail(EOPNOTSUPP, "the firmware offers no RoCEv2: enable RoCE in it, or update it");
  }
  const Record<Nic> nic = RDMADEV_TRY(query_nic_vport(firmware_));
  auto mac = load<wire::Mac>(
      nic.view().at(Nic::permanent_address).bytes().last<sizeof(wire::Mac)>().data());
  // A virtual function has neither a MAC nor a GUID until its administrator gives it one.
  if (mac == wire::Mac{}) {
    mac = settings.mac.value_or(random_local_mac());
  }
  node_guid_ = nic.view().get(Nic::node_guid);
  if (node_guid_ == 0) {
    node_guid_ = wire::guid_of(mac);
  }
  own_ = RDMADEV_TRY(
      PortAddresses::for_roce(settings, 2, mac, caps_[hw::RoceCap::roce_address_table_size]));

  RDMADEV_TRY(fit_to_fabric(settings.ethernet));
  dscp_map_ = RDMADEV_TRY(read_dscp_map(firmware_, features_));

  // The port's own MAC needs no entry in the card's L2 table, nor RoCE any steering.
  RDMADEV_TRY(set_allowed_list(firmware_, hw::AllowedListType::uc, {wire::number_of(mac)}));
  RDMADEV_TRY(enable_roce(true));
  RDMADEV_TRY(set_mtu(settings.ethernet_mtu));
  RDMADEV_TRY(set_link(hw::PortStatus::up));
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

// The physical port and the function's view of it each have an MTU. A virtual function may be
// unable to change either, so the result is read back, as in Linux's mlx5e_set_dev_port_mtu().
Result<> Port::set_mtu(uint32_t limit) {
  using hw::PmtuReg;
  const auto path_mtu_for = [](uint32_t frame) {
    return roce_path_mtu(std::max(frame, ethernet_overhead) - ethernet_overhead);
  };
  const uint32_t largest = RDMADEV_TRY(read_port_mtu(firmware_)).view().get(PmtuReg::max_mtu);
  const uint32_t wanted = std::min(limit + ethernet_overhead, largest);
  RDMADEV_TRY(path_mtu_for(wanted));

  auto port = for_port<PmtuReg>();
  port.view().set(PmtuReg::admin_mtu, wanted);
  RDMADEV_TRY(write_register_if_allowed(firmware_, hw::RegisterId::pmtu, port));
  RDMADEV_TRY(firmware_.attempt(modify_nic(Select::mtu, Nic::mtu, wanted)));

  largest_frame_ = RDMADEV_TRY(query_nic_vport(firmware_)).view().get(Nic::mtu);
  if (largest_frame_ == 0) {
    largest_frame_ = RDMADEV_TRY(read_port_mtu(firmware_)).view().get(PmtuReg::oper_mtu);
  }
  active_mtu_ = RDMADEV_TRY(path_mtu_for(std::min(wanted, largest_frame_)));
  return {};
}

// The link goes down once for all that needs it, where Linux restarts it for each change. A port
// that is already as the keys say keeps its link.
Result<> Port::fit_to_fabric(const EthernetSettings& settings) {
  if (settings.given_key.empty()) {
    return {};
  }
  // Linux offers DCB and pause settings by the same capability.
  if (caps_[Cap::vport_group_manager] == 0) {
    return fail(EPERM,
                "a virtual function cannot set {}=: set the port up through the physical "
                "function's interface, with dcb or ethtool",
                settings.given_key);
  }
  PortChanges changes;
  RDMADEV_TRY(plan_pfc(firmware_, settings, changes));
  RDMADEV_TRY(plan_trust(firmware_, features_, settings, changes));
  RDMADEV_TRY(plan_speed(firmware_, settings, changes));
  RDMADEV_TRY(plan_fec(firmware_, features_, settings, changes));
  for (auto& [key, command] : changes.writes) {
    if (const Result<> written = firmware_.execute(std::move(command)); !written) {
      return fail(written.error().code, "cannot set {}=: {}", key, written.error().message);
    }
  }
  return changes.restarts_link ? set_link(hw::PortStatus::down) : Result<>{};
}

Result<> Port::describe_ethernet(rdmadev_ethernet_info& info) {
  RDMADEV_TRY(describe_priorities(firmware_, features_, info));
  RDMADEV_TRY(describe_link_modes(firmware_, info));
  return describe_fec(firmware_, features_, info);
}

Result<> Port::set_link(hw::PortStatus wanted) {
  auto status = for_port<hw::PaosReg>();
  status.view().set(hw::PaosReg::admin_status, wanted).set(hw::PaosReg::ase, true);
  return write_register_if_allowed(firmware_, hw::RegisterId::paos, status);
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
    const auto mtu = RDMADEV_TRY(read_port_mtu(firmware_));
    info.active_mtu = mtu.view().get(info.state == RDMADEV_PORT_ACTIVE ? hw::PmtuReg::oper_mtu
                                                                       : hw::PmtuReg::max_mtu);
    return info;
  }
  const uint32_t state = RDMADEV_TRY(firmware_.ask<hw::QueryVportStateIn>(
      hw::Opcode::query_vport_state, hw::QueryVportStateOut::state));
  return own_.describe_roce(state == to_underlying(hw::VportState::up), active_mtu_);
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
  } else if (requires_grh_) {
    path.dgid = RDMADEV_TRY(gid(0));
  }
  return path;
}

}  // namespace rdmadev::mlx5
