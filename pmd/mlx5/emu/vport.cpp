#include "pmd/mlx5/emu/vport.hpp"

#include <algorithm>

#include "lib/base/bits.hpp"
#include "pmd/mlx5/hw/counters.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using hw::AllowedListType;
using hw::CommandStatus;
using hw::NicVportContext;
using hw::Opcode;
using hw::RoceAddrLayout;
using rdmadev::emu::TrafficCount;
using Select = hw::ModifyNicVportFieldSelect;

constexpr wire::Mac broadcast_mac = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
constexpr uint32_t min_ethernet_mtu = 64;

bool is_multicast(const wire::Mac& mac) { return (mac[0] & 1) != 0; }

wire::Mac mac_of(uint32_t high, uint32_t low) {
  const Be64 number = uint64_t{high} << 48 | uint64_t{low} << 16;
  return load<wire::Mac>(&number);
}

Outcome<size_t> list_capacity(AllowedListType type) {
  if (name_of(type).empty()) {
    return refuse(CommandStatus::bad_parameter, "there is no address list {}", to_underlying(type));
  }
  return size_t{1} << (type == AllowedListType::vlan ? Vport::log_max_vlans
                                                     : Vport::log_max_addresses);
}

Outcome<RoceAddress> decode(ConstView<RoceAddrLayout> entry) {
  RoceAddress address{.gid = load<wire::Gid>(entry.at(RoceAddrLayout::source_l3_address).data()),
                      .mac = mac_of(entry.get(RoceAddrLayout::source_mac_47_32),
                                    entry.get(RoceAddrLayout::source_mac_31_0)),
                      .l3_type = entry.get<hw::RoceL3Type>(RoceAddrLayout::roce_l3_type)};
  if (entry.get<bool>(RoceAddrLayout::vlan_valid)) {
    address.vlan = entry.get<uint16_t>(RoceAddrLayout::vlan_id);
  }
  if (entry.get<hw::RoceVersion>(RoceAddrLayout::roce_version) != hw::RoceVersion::v2) {
    return refuse(CommandStatus::bad_parameter, "this card speaks RoCE version 2 only");
  }
  if (address.l3_type !=
      (wire::is_ipv4(address.gid) ? hw::RoceL3Type::ipv4 : hw::RoceL3Type::ipv6)) {
    return refuse(CommandStatus::bad_parameter, "roce_l3_type does not match the address");
  }
  return address;
}

}  // namespace

void FrameCounters::count(std::span<const std::byte> frame) {
  const auto destination = load<wire::Mac>(frame.data());
  TrafficCount& kind = !is_multicast(destination)     ? unicast
                       : destination == broadcast_mac ? broadcast
                                                      : multicast;
  ++kind.packets;
  kind.bytes += frame.size();
}

Vport::Vport(rdmadev::emu::Port& port, const Model& model)
    : port_(port),
      model_(model),
      subnet_agent_(port, model[FunctionTraits::device_id],
                    fmt::format("rdmadev emulated {}", model.name()),
                    rdmadev::emu::SubnetAgent::ExtendedSpeed::edr) {}

void Vport::add_commands(CommandTable& commands) {
  commands.add(Opcode::query_nic_vport_context, this, &Vport::query_nic_context);
  commands.add(Opcode::query_vport_state, this, &Vport::query_state);
  commands.add(Opcode::query_vport_counter, this, &Vport::query_counters);
  using Congestion = hw::QueryCongStatisticsOut;
  commands.add<hw::MboxIn, Congestion>(
      Opcode::query_cong_statistics, [this](const Call<hw::MboxIn, Congestion>& call) {
        const auto& counters = port_.counters();
        call.out.set(Congestion::rp_cnp_handled_high, counters.cnps_handled)
            .set(Congestion::np_ecn_marked_roce_packets_high, counters.ecn_marked)
            .set(Congestion::np_cnp_sent_high, counters.cnps_sent);
        return Outcome<>{};
      });
  commands.add(Opcode::query_hca_vport_pkey, this, &Vport::query_pkey);
  if (type() == hw::PortType::eth) {
    commands.add(Opcode::modify_nic_vport_context, this, &Vport::modify_nic_context);
    commands.add(Opcode::set_roce_address, this, &Vport::set_roce_address);
    commands.add(Opcode::query_roce_address, this, &Vport::query_roce_address);
  } else {
    commands.add(Opcode::query_hca_vport_context, this, &Vport::query_hca_context);
    commands.add(Opcode::modify_hca_vport_context, this, &Vport::modify_hca_context);
    commands.add(Opcode::query_hca_vport_gid, this, &Vport::query_gid);
    commands.add(Opcode::mad_ifc, this, &Vport::answer_mad);
  }
}

void Vport::reset() {
  settings_ = {.mac = model_[FunctionTraits::has_mac] != 0 ? port_.mac() : wire::Mac{}};
  port_.reset();
  subnet_agent_.reset();
  if (type() == hw::PortType::eth) {
    port_.set_enabled(false);
  } else {
    settings_.port_mtu = infiniband_mtu;
  }
}

hw::PortType Vport::type() const {
  return port_.link_layer() == rdmadev::emu::LinkLayer::ethernet ? hw::PortType::eth
                                                                 : hw::PortType::ib;
}

Outcome<> Vport::check_port(uint32_t port) {
  if (port > number) {
    return refuse(CommandStatus::bad_parameter, "there is no port {}", port);
  }
  return {};
}

uint32_t Vport::operational_mtu() const {
  if (type() != hw::PortType::ib) {
    return port_mtu();
  }
  const uint32_t code = subnet_agent_.port_info().view().get(wire::PortInfo::neighbour_mtu);
  return std::min(port_mtu(), 128U << std::max(code, 1U));
}

void Vport::set_port_mtu(uint32_t mtu) {
  settings_.port_mtu = mtu;
  port_.set_mtu(type() == hw::PortType::ib ? mtu
                                           : std::min(mtu, settings_.vport_mtu) - frame_overhead);
}

bool Vport::accepts(const wire::Mac& destination) const {
  const bool group = is_multicast(destination);
  const auto& list =
      settings_.allowed[to_underlying(group ? AllowedListType::mc : AllowedListType::uc)];
  return destination == settings_.mac || destination == broadcast_mac || settings_.all_frames ||
         (group ? settings_.all_multicast : settings_.all_unicast) ||
         std::ranges::find(list, wire::number_of(destination)) != list.end();
}

Outcome<> Vport::query_nic_context(const QueryNicCall& call) {
  RDMADEV_TRY(check_own(call.in));
  const auto list_type =
      call.in.get<AllowedListType>(hw::QueryNicVportContextIn::allowed_list_type);
  RDMADEV_TRY(list_capacity(list_type));
  const auto& list = settings_.allowed[to_underlying(list_type)];
  const auto context = call.out.at(hw::QueryNicVportContextOut::nic_vport_context);
  // An administrator who gives an Ethernet function no MAC leaves it without GUIDs too.
  const bool has_guid = model_[FunctionTraits::has_mac] != 0 || type() == hw::PortType::ib;
  context.set(NicVportContext::min_wqe_inline_mode, hw::InlineMode::l2)
      .set(NicVportContext::roce_en, settings_.roce_enabled)
      .set(NicVportContext::mtu, settings_.vport_mtu)
      .set(NicVportContext::system_image_guid, port_.guid())
      .set(NicVportContext::port_guid, has_guid ? port_.guid() : 0)
      .set(NicVportContext::node_guid, has_guid ? port_.guid() : 0)
      .set(NicVportContext::qkey_violation_counter, port_.counters().bad_qkey)
      .set(NicVportContext::promisc_uc, settings_.all_unicast)
      .set(NicVportContext::promisc_mc, settings_.all_multicast)
      .set(NicVportContext::promisc_all, settings_.all_frames)
      .set(NicVportContext::allowed_list_type, list_type)
      .set(NicVportContext::allowed_list_size, list.size());
  context.at(NicVportContext::permanent_address)
      .set(hw::MacAddressLayout::mac_addr_47_32, wire::number_of(settings_.mac) >> 32)
      .set(hw::MacAddressLayout::mac_addr_31_0, wire::number_of(settings_.mac));
  for (size_t i = 0; i < std::min(list.size(), call.out_tail.size() / sizeof(Be64)); ++i) {
    context.set(NicVportContext::current_uc_mac_address[i], list[i]);
  }
  return {};
}

// Only what field_select names is read.
Outcome<> Vport::modify_nic_context(const Call<hw::ModifyNicVportContextIn>& call) {
  RDMADEV_TRY(check_own(call.in));
  const auto context = call.in.at(hw::ModifyNicVportContextIn::nic_vport_context);
  const auto selected = [&](Field<Select> field) {
    return call.in.at(hw::ModifyNicVportContextIn::field_select).get<bool>(field);
  };
  const uint32_t mtu = context.get(NicVportContext::mtu);
  if (selected(Select::mtu) && (mtu < min_ethernet_mtu || mtu > max_ethernet_mtu())) {
    return refuse(CommandStatus::bad_parameter, "a vport's MTU cannot be {}", mtu);
  }
  if (!owns_port() &&
      (selected(Select::permanent_address) || (selected(Select::mtu) && mtu > port_mtu()))) {
    return refuse_as_port_is_not_owned();
  }
  if (selected(Select::addresses_list)) {
    RDMADEV_TRY(set_allowed_list(call));
  }
  if (selected(Select::mtu)) {
    settings_.vport_mtu = mtu;
    set_port_mtu(settings_.port_mtu);
  }
  if (selected(Select::promisc)) {
    settings_.all_unicast = context.get<bool>(NicVportContext::promisc_uc);
    settings_.all_multicast = context.get<bool>(NicVportContext::promisc_mc);
    settings_.all_frames = context.get<bool>(NicVportContext::promisc_all);
  }
  if (selected(Select::permanent_address)) {
    const auto address = context.at(NicVportContext::permanent_address);
    settings_.mac = mac_of(address.get(hw::MacAddressLayout::mac_addr_47_32),
                           address.get(hw::MacAddressLayout::mac_addr_31_0));
  }
  if (selected(Select::roce_en)) {
    settings_.roce_enabled = context.get<bool>(NicVportContext::roce_en);
  }
  if (selected(Select::roce_en) || !owns_port()) {
    for (uint32_t index = 0; index < settings_.roce_addresses.size(); ++index) {
      publish_roce_address(index);
    }
  }
  return {};
}

Outcome<> Vport::set_allowed_list(const Call<hw::ModifyNicVportContextIn>& call) {
  const auto context = call.in.at(hw::ModifyNicVportContextIn::nic_vport_context);
  const auto type = context.get<AllowedListType>(NicVportContext::allowed_list_type);
  const uint32_t size = context.get(NicVportContext::allowed_list_size);
  if (size > RDMADEV_TRY(list_capacity(type))) {
    return refuse(CommandStatus::limit_exceeded, "an address list cannot hold {} entries", size);
  }
  if (size > call.in_tail.size() / sizeof(Be64)) {
    return refuse(CommandStatus::bad_input_length, "the list has fewer than its {} entries", size);
  }
  auto& list = settings_.allowed[to_underlying(type)];
  list.resize(size);
  for (uint32_t i = 0; i < size; ++i) {
    list[i] = context.get(NicVportContext::current_uc_mac_address[i]);
  }
  return {};
}

Outcome<> Vport::query_state(const Call<hw::QueryVportStateIn, hw::QueryVportStateOut>& call) {
  RDMADEV_TRY(check_own(call.in));
  const auto state = [](bool up) { return up ? hw::VportState::up : hw::VportState::down; };
  call.out.set(hw::QueryVportStateOut::admin_state, state(port_.enabled()))
      .set(hw::QueryVportStateOut::state, state(port_.link_up()));
  return {};
}

Outcome<> Vport::query_counters(
    const Call<hw::QueryVportCounterIn, hw::QueryVportCounterOut>& call) {
  using Out = hw::QueryVportCounterOut;
  RDMADEV_TRY(check_own(call.in));
  if (call.in.get<bool>(hw::QueryVportCounterIn::clear)) {
    return refuse(CommandStatus::bad_parameter, "the vport's counters cannot be cleared");
  }
  const auto report = [&](auto field, TrafficCount count) {
    call.out.at(field)
        .set(hw::TrafficCounter::packets, count.packets)
        .set(hw::TrafficCounter::octets, count.bytes);
  };
  const auto& counters = port_.counters();
  report(Out::received_errors, {.packets = counters.malformed + counters.bad_icrc});
  report(Out::received_ib_unicast, counters.rdma_received);
  report(Out::transmitted_ib_unicast, counters.rdma_sent);
  report(Out::received_eth_unicast, settings_.received.unicast);
  report(Out::received_eth_multicast, settings_.received.multicast);
  report(Out::received_eth_broadcast, settings_.received.broadcast);
  report(Out::transmitted_eth_unicast, settings_.sent.unicast);
  report(Out::transmitted_eth_multicast, settings_.sent.multicast);
  report(Out::transmitted_eth_broadcast, settings_.sent.broadcast);
  return {};
}

const RoceAddress* Vport::roce_address(uint32_t index) const {
  const auto& table = settings_.roce_addresses;
  return index < table.size() && table[index] ? &*table[index] : nullptr;
}

Outcome<> Vport::check_roce_index(uint32_t index, uint32_t port) const {
  if (index >= settings_.roce_addresses.size()) {
    return refuse(CommandStatus::bad_index, "the RoCE address table has no entry {}", index);
  }
  return check_port(port);
}

Outcome<> Vport::set_roce_address(const Call<hw::SetRoceAddressIn>& call) {
  const uint32_t index = call.in.get(hw::SetRoceAddressIn::roce_address_index);
  RDMADEV_TRY(check_roce_index(index, call.in.get(hw::SetRoceAddressIn::vhca_port_num)));
  const auto entry = call.in.at(hw::SetRoceAddressIn::roce_address);
  if (load<wire::Gid>(entry.at(RoceAddrLayout::source_l3_address).data()) == wire::Gid{}) {
    settings_.roce_addresses[index].reset();
  } else {
    settings_.roce_addresses[index] = RDMADEV_TRY(decode(entry));
  }
  publish_roce_address(index);
  return {};
}

Outcome<> Vport::query_roce_address(
    const Call<hw::QueryRoceAddressIn, hw::QueryRoceAddressOut>& call) {
  const uint32_t index = call.in.get(hw::QueryRoceAddressIn::roce_address_index);
  RDMADEV_TRY(check_roce_index(index, call.in.get(hw::QueryRoceAddressIn::vhca_port_num)));
  if (const RoceAddress* address = roce_address(index)) {
    const auto entry = call.out.at(hw::QueryRoceAddressOut::roce_address);
    store(entry.at(RoceAddrLayout::source_l3_address).data(), address->gid);
    entry.set(RoceAddrLayout::vlan_valid, address->vlan.has_value())
        .set(RoceAddrLayout::vlan_id, address->vlan.value_or(0))
        .set(RoceAddrLayout::source_mac_47_32, wire::number_of(address->mac) >> 32)
        .set(RoceAddrLayout::source_mac_31_0, wire::number_of(address->mac))
        .set(RoceAddrLayout::roce_l3_type, address->l3_type)
        .set(RoceAddrLayout::roce_version, hw::RoceVersion::v2);
  }
  return {};
}

// Without roce_en the port has no address, so RoCE neither leaves nor arrives. A virtual
// function gets from the card's switch only the frames for the MACs that it has listed.
void Vport::publish_roce_address(uint32_t index) {
  std::optional<rdmadev::emu::LocalAddress> published;
  if (const RoceAddress* address = roce_address(index);
      address != nullptr && roce_enabled() && (owns_port() || accepts(address->mac))) {
    published = {address->gid, address->mac, address->vlan};
  }
  port_.set_address(index, published);
}

}  // namespace rdmadev::mlx5::emu
