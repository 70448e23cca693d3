// Attributes and the rules for directed routes are those of chapter 14 of the InfiniBand
// Architecture Specification, volume 1.
#include "lib/emu/fabric/subnet_switch.hpp"

#include "lib/emu/subnet_agent.hpp"
#include "lib/wire/parse.hpp"

namespace rdmadev::emu::fabric {
namespace {

using wire::MadHeader;
using wire::PortInfo;
using wire::Smp;
using wire::SwitchInfo;
namespace mad_status = wire::mad_status;
namespace port_state = wire::port_state;
namespace physical_state = wire::physical_state;

// That of the MAC 02:00:c0:00:02:ff, which no member has.
constexpr uint64_t switch_guid = wire::guid_of({0x02, 0, 0xc0, 0, 0x02, 0xff});
constexpr std::string_view switch_description = "rdmadev fabric";
constexpr uint32_t node_type_switch = 2;
constexpr unsigned longest_route = 63;

std::optional<unsigned> place_at(unsigned port) {
  return port >= 1 && port <= most_members ? std::optional{port - 1} : std::nullopt;
}

}  // namespace

View<PortInfo> SubnetSwitch::port_info(unsigned port) const {
  InfinibandSwitch::Port& stored = state_.ports[port];
  const View<PortInfo> info{stored.info.data()};
  if (stored.has_info == 0) {
    const auto first = SubnetAgent::port_info_at_power_on(SubnetAgent::ExtendedSpeed::edr);
    std::ranges::copy(first.view().bytes(), stored.info.begin());
    info.set(PortInfo::state, port == 0 ? port_state::active : port_state::down)
        .set(PortInfo::guid_cap, port == 0 ? 1 : 0);
    stored.has_info = 1;
  }
  return info;
}

uint16_t SubnetSwitch::own_lid() const { return port_info(0).get<uint16_t>(PortInfo::lid); }

bool SubnetSwitch::takes(uint16_t lid) const {
  return lid == wire::permissive_lid || (lid != 0 && lid == own_lid());
}

std::optional<unsigned> SubnetSwitch::route(uint16_t lid) const {
  return lid <= state_.highest_lid && lid < state_.port_of_lid.size()
             ? place_at(static_cast<uint8_t>(~state_.port_of_lid[lid]))
             : std::nullopt;
}

// A link that has come up starts in INIT, even if nobody saw it go down.
void SubnetSwitch::look_at_link(unsigned port) {
  const Member& member = folder_.member(port - 1);
  const bool is_up = member.is_infiniband && !member.is_down && folder_.is_occupied(port - 1);
  const uint64_t link = is_up ? uint64_t{member.generation} << 32 | member.link_drops : 0;
  if (std::exchange(state_.ports[port].link, link) != link) {
    port_info(port).set(PortInfo::state, is_up ? port_state::init : port_state::down);
    state_.ports[port].performance = {};
    state_.has_port_state_change = 1;
    ++state_.link_changes;
  }
}

void SubnetSwitch::look_at_links() {
  for (unsigned port = 1; port <= most_members; ++port) {
    look_at_link(port);
  }
}

std::optional<unsigned> SubnetSwitch::handle(std::span<std::byte> frame) {
  wire::Packet packet;
  if (wire::parse_infiniband(frame, packet) != wire::Parsed::packet ||
      packet.destination_qp() > 1 || packet.payload.size() != wire::mad_size ||
      !packet.icrc_is_right()) {
    return std::nullopt;
  }
  std::byte* const mad = &frame[packet.payload.data() - packet.frame];
  wire::Lrh lrh = packet.lrh();
  std::optional<unsigned> place;
  const uint32_t mgmt_class = View<MadHeader>{mad}.get(MadHeader::mgmt_class);
  if (packet.network != wire::Network::infiniband ||
      wire::mad_class::is_subnet(mgmt_class) != (packet.destination_qp() == 0)) {
    return std::nullopt;
  }
  if (mgmt_class == wire::mad_class::subnet_directed) {
    place = follow_directed_route(mad, lrh);
  } else if (answer(mad)) {
    std::swap(lrh.source, lrh.destination);
    place = place_at(own_port_);
  }
  store(frame.data(), lrh);
  wire::reseal_icrc(frame, packet);
  return place;
}

// A route may begin at the switch, if the packet came to the switch's LID.
std::optional<unsigned> SubnetSwitch::follow_directed_route(std::byte* mad, wire::Lrh& lrh) {
  const View<Smp> smp{mad};
  const uint32_t pointer = smp.get(Smp::hop_pointer);
  const uint32_t count = smp.get(Smp::hop_count);
  if (count > longest_route || pointer > count) {
    return std::nullopt;
  }
  const auto go_back_by_lid = [&] {
    lrh.source = own_lid();
    lrh.destination = smp.get<uint16_t>(Smp::directed_slid);
    return route(lrh.destination);
  };
  lrh.source = lrh.destination = wire::permissive_lid;
  if (smp.get<bool>(Smp::returning)) {
    if (pointer == 0) {
      return std::nullopt;
    }
    smp.set(Smp::hop_pointer, pointer - 1);
    return pointer == 1 ? go_back_by_lid() : place_at(smp.get(Smp::return_path[pointer - 1]));
  }
  if (pointer != 0) {
    smp.set(Smp::return_path[pointer], own_port_);
  }
  if (pointer < count) {
    smp.set(Smp::hop_pointer, pointer + 1);
    return place_at(smp.get(Smp::initial_path[pointer + 1]));
  }
  if (!answer(mad)) {
    return std::nullopt;
  }
  smp.set(Smp::returning, true);
  return count == 0 ? go_back_by_lid() : place_at(own_port_);
}

bool SubnetSwitch::answer(std::byte* mad) {
  const View<MadHeader> header{mad};
  const uint32_t method = header.get(MadHeader::method);
  if (method != wire::mad_method::get && method != wire::mad_method::set) {
    return false;
  }
  const bool set = method == wire::mad_method::set;
  const auto mgmt_class = header.get<uint8_t>(MadHeader::mgmt_class);
  uint16_t status = mad_status::unsupported_attribute;
  if (header.get(MadHeader::class_version) != 1) {
    status = mad_status::bad_version;
  } else if (wire::mad_class::is_subnet(mgmt_class)) {
    status = access(header.get<wire::SubnetAttribute>(MadHeader::attribute),
                    header.get(MadHeader::modifier), set, View<Smp>{mad}.at(Smp::data));
  } else if (mgmt_class == wire::mad_class::performance) {
    status = access_counters(header.get<wire::PerformanceAttribute>(MadHeader::attribute), set,
                             Data{mad, wire::mad_size}.subspan(wire::performance_data_offset));
  }
  header.set(MadHeader::method, wire::mad_method::get_response).set(MadHeader::status, status);
  return true;
}

uint16_t SubnetSwitch::access(wire::SubnetAttribute attribute, uint32_t modifier, bool set,
                              Data data) {
  using enum wire::SubnetAttribute;
  if (attribute == port_info) {
    return access_port(modifier & UINT8_MAX, set, data);
  }
  if (attribute == switch_info) {
    return access_switch(set, data);
  }
  if (attribute == linear_forwarding_table) {
    return access_routes(modifier, set, data);
  }
  // Only port 0 has a table, since the switch does not enforce partitions.
  if (attribute == pkey_table && modifier == 0) {
    if (set) {
      std::ranges::copy(data, state_.pkeys.begin());
    }
    std::ranges::copy(state_.pkeys, data.begin());
    return 0;
  }
  std::ranges::fill(data, std::byte{});
  if (attribute == node_info && !set) {
    SubnetAgent::describe_node(data, switch_guid)
        .set(wire::NodeInfo::node_type, node_type_switch)
        .set(wire::NodeInfo::port_count, most_members)
        .set(wire::NodeInfo::partition_cap, wire::pkeys_per_block)
        .set(wire::NodeInfo::local_port, own_port_);
  } else if (attribute == node_description && !set) {
    std::ranges::copy(std::as_bytes(std::span{switch_description}), data.begin());
  } else if (attribute == guid_info && modifier == 0) {
    store(data.data(), Be64{switch_guid});
  } else if (attribute != sl_to_vl_table) {  // with one data lane, every SL maps to lane 0
    return mad_status::unsupported_attribute;
  }
  return 0;
}

// A port sends what its member receives.
uint16_t SubnetSwitch::access_counters(wire::PerformanceAttribute attribute, bool set, Data data) {
  const uint32_t port = View<wire::PmaCounters>{data.data()}.get(wire::PmaCounters::port_select);
  const std::optional<unsigned> place = place_at(port);
  PerformanceAgent::Totals totals{};
  if (place) {
    look_at_link(port);
    const Traffic& traffic = folder_.member(*place).traffic;
    totals = {{traffic.received_packets.get(), traffic.received_bytes.get()},
              {traffic.sent_packets.get(), traffic.sent_bytes.get()}};
  }
  return state_.ports[place ? port : 0].performance.answer(attribute, set, data, totals,
                                                           most_members);
}

uint16_t SubnetSwitch::access_port(unsigned port, bool set, Data data) {
  if (port > most_members) {
    return mad_status::invalid_value;
  }
  if (port != 0) {
    look_at_link(port);
  }
  const uint16_t status = set ? set_port(port, ConstView<PortInfo>{data.data()}) : 0;
  std::ranges::copy(port_info(port).bytes(), data.begin());
  const bool is_up = port == 0 || state_.ports[port].link != 0;
  View<PortInfo>{data.data()}
      .set(PortInfo::local_port, own_port_)
      .set(PortInfo::phys_state, is_up                              ? physical_state::link_up
                                 : folder_.member(port - 1).is_down ? physical_state::disabled
                                                                    : physical_state::polling);
  return status;
}

uint16_t SubnetSwitch::set_port(unsigned port, ConstView<PortInfo> wanted) {
  const View<PortInfo> info = port_info(port);
  const auto take = [&](std::initializer_list<decltype(PortInfo::lid)> fields) {
    for (const auto field : fields) {
      info.set(field, wanted.get(field));
    }
  };
  if (port == 0) {
    info.set(PortInfo::gid_prefix, wanted.get(PortInfo::gid_prefix));
    take({PortInfo::lid, PortInfo::sm_lid, PortInfo::sm_sl, PortInfo::subnet_timeout});
    ++folder_.state().epoch;
    return 0;
  }
  const uint32_t state = wanted.get(PortInfo::state);
  const uint32_t physical = wanted.get(PortInfo::phys_state);
  const bool is_next = state >= port_state::armed && state == info.get(PortInfo::state) + 1;
  if (state > port_state::active || (state > port_state::down && !is_next) ||
      physical > physical_state::disabled) {
    return mad_status::invalid_value;
  }
  take({PortInfo::neighbour_mtu, PortInfo::phy_error_threshold, PortInfo::overrun_threshold});
  if (is_next) {
    take({PortInfo::state});
  } else if (state == port_state::down || physical != 0) {
    Member& member = folder_.member(port - 1);
    member.is_down = physical != 0 ? physical == physical_state::disabled : member.is_down.load();
    ++member.link_drops;
    folder_.announce_change();
    look_at_link(port);
  }
  return 0;
}

uint16_t SubnetSwitch::access_switch(bool set, Data data) {
  const View<SwitchInfo> info{data.data()};
  if (set) {
    state_.highest_lid = info.get<uint16_t>(SwitchInfo::linear_table_top);
    state_.life_time = info.get<uint8_t>(SwitchInfo::life_time);
    // Writing a one clears it.
    if (info.get<bool>(SwitchInfo::port_state_change)) {
      state_.has_port_state_change = 0;
    }
    ++folder_.state().epoch;
  }
  look_at_links();
  std::ranges::fill(data, std::byte{});
  info.set(SwitchInfo::linear_table_cap, InfinibandSwitch::lid_count)
      .set(SwitchInfo::linear_table_top, state_.highest_lid)
      .set(SwitchInfo::life_time, state_.life_time)
      .set(SwitchInfo::port_state_change, state_.has_port_state_change != 0)
      .set(SwitchInfo::sl_to_vl_for_all_ports, true);
  return 0;
}

uint16_t SubnetSwitch::access_routes(uint32_t block, bool set, Data data) {
  if (block >= state_.port_of_lid.size() / data.size()) {
    return mad_status::invalid_value;
  }
  const auto entries = std::span{state_.port_of_lid}.subspan(block * data.size(), data.size());
  if (set) {
    std::ranges::transform(data, entries.begin(),
                           [](std::byte port) { return std::to_integer<uint8_t>(~port); });
    ++folder_.state().epoch;
  }
  std::ranges::transform(entries, data.begin(), [](uint8_t entry) { return ~std::byte{entry}; });
  return 0;
}

size_t SubnetSwitch::write_trap_if_due(std::byte* frame) {
  constexpr uint32_t urgent = 1;
  constexpr uint32_t link_state_change = 128;
  constexpr size_t headers = sizeof(wire::Lrh) + sizeof(wire::Bth) + sizeof(wire::Deth);
  constexpr size_t size = headers + wire::mad_size + wire::icrc_size;
  const auto manager_lid = port_info(0).get<uint16_t>(PortInfo::sm_lid);
  if (route(manager_lid) != own_port_ - 1) {
    return 0;
  }
  look_at_links();
  // Even if PortStateChange is clear: a manager may have cleared it after it read the ports.
  if (const uint32_t changes = state_.link_changes;
      std::exchange(reported_changes_, changes) == changes) {
    return 0;
  }
  std::memset(frame, 0, size);
  store(frame, wire::Lrh{.lane_version = wire::Lrh::management_lane << 4,
                         .level_next = wire::Lrh::next_bth,
                         .destination = manager_lid,
                         .words = size / 4,
                         .source = own_lid()});
  store(frame + sizeof(wire::Lrh),
        wire::Bth{.opcode = wire::opcode_of(wire::Service::ud, wire::Operation::send_only),
                  .pkey = 0xffff});
  View<MadHeader>{frame + headers}
      .set(MadHeader::base_version, wire::mad_base_version)
      .set(MadHeader::mgmt_class, wire::mad_class::subnet)
      .set(MadHeader::class_version, 1)
      .set(MadHeader::method, wire::mad_method::trap)
      .set(MadHeader::transaction, reported_changes_)
      .set(MadHeader::attribute, wire::SubnetAttribute::notice);
  View<wire::Notice>{View<Smp>{frame + headers}.at(Smp::data).data()}
      .set(wire::Notice::is_generic, true)
      .set(wire::Notice::type, urgent)
      .set(wire::Notice::producer, node_type_switch)
      .set(wire::Notice::trap_number, link_state_change)
      .set(wire::Notice::issuer_lid, own_lid())
      .set(wire::Notice::switch_lid, own_lid());
  wire::Packet packet;
  if (wire::parse_infiniband({frame, size}, packet) == wire::Parsed::packet) {
    wire::reseal_icrc({frame, size}, packet);
  }
  return size;
}

}  // namespace rdmadev::emu::fabric
