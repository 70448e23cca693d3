#include "lib/emu/subnet_agent.hpp"

#include <algorithm>

#include "lib/base/bits.hpp"

namespace rdmadev::emu {
namespace {

using wire::MadHeader;
using wire::PortInfo;
namespace mad_status = wire::mad_status;
namespace physical_state = wire::physical_state;
namespace port_state = wire::port_state;

// In PortInfo's encodings.
constexpr uint32_t width_4x = 2;
constexpr uint32_t widths_1x_and_4x = 3;
constexpr uint32_t speed_qdr = 4;
constexpr uint32_t speeds_up_to_qdr = 7;
constexpr uint32_t mtu_4096 = 5;
constexpr uint32_t one_lane = 1;
// SL mapping, a system image GUID, extended speeds and client reregistration.
constexpr uint32_t fixed_capabilities = 1 << 6 | 1 << 11 | 1 << 14 | 1 << 25;
constexpr uint64_t default_prefix = uint64_t{0xfe80} << 48;

constexpr uint32_t mellanox_oui = 0x02c9;
// Mellanox's own attribute, which subnet managers ask its cards for. Zeros mean "no FDR10".
constexpr auto extended_port_info = static_cast<wire::SubnetAttribute>(0xff90);

}  // namespace

SubnetAgent::SubnetAgent(Port& port, uint16_t device_id, std::string description,
                         ExtendedSpeed speed)
    : port_(port),
      device_id_(device_id),
      speed_(speed),
      first_description_(std::move(description)) {
  reset();
}

void SubnetAgent::reset() {
  managed_ = port_.link_layer() == LinkLayer::infiniband && port_.lid() == 0;
  description_ = {};
  first_description_.copy(reinterpret_cast<char*>(description_.data()), description_.size());
  guids_ = {port_.guid()};
  performance_ = {};
  info_ = port_info_at_power_on(speed_);
  info_.view().set(PortInfo::local_port, port_number_);
  port_.subnet = {};
  link_changed();
}

Record<PortInfo> SubnetAgent::port_info_at_power_on(ExtendedSpeed speed) {
  const uint32_t speeds = 2 * to_underlying(speed) - 1;
  Record<PortInfo> info;
  info.view()
      .set(PortInfo::gid_prefix, default_prefix)
      .set(PortInfo::capability_mask, fixed_capabilities)
      .set(PortInfo::local_port, 1)
      .set(PortInfo::width_enabled, widths_1x_and_4x)
      .set(PortInfo::width_supported, widths_1x_and_4x)
      .set(PortInfo::width_active, width_4x)
      .set(PortInfo::speed_supported, speeds_up_to_qdr)
      .set(PortInfo::speed_enabled, speeds_up_to_qdr)
      .set(PortInfo::speed_active, speed_qdr)
      .set(PortInfo::extended_speed_supported, speeds)
      .set(PortInfo::extended_speed_enabled, speeds)
      .set(PortInfo::extended_speed_active, speed)
      .set(PortInfo::link_down_default_state, physical_state::polling)
      .set(PortInfo::neighbour_mtu, mtu_4096)
      .set(PortInfo::mtu_cap, mtu_4096)
      .set(PortInfo::vl_cap, one_lane)
      .set(PortInfo::operational_vls, one_lane)
      .set(PortInfo::guid_cap, guid_table_size)
      .set(PortInfo::subnet_timeout, wire::about_a_second)
      .set(PortInfo::response_time, wire::about_a_second);
  return info;
}

void SubnetAgent::link_changed() { enter(managed_ ? port_state::init : port_state::active); }

void SubnetAgent::enter(uint32_t state) {
  info_.view().set(PortInfo::state, state);
  port_.subnet.passes_data = state >= port_state::armed;
}

bool SubnetAgent::active() const {
  return port_info().view().get(PortInfo::state) == port_state::active;
}

uint32_t SubnetAgent::capabilities() const { return info_.view().get(PortInfo::capability_mask); }

void SubnetAgent::set_capabilities(uint32_t mask) {
  info_.view().set(PortInfo::capability_mask, fixed_capabilities | (mask & settable_capabilities));
}

Record<PortInfo> SubnetAgent::port_info() const {
  const auto saturated = [](uint64_t count) { return std::min<uint64_t>(count, UINT16_MAX); };
  Record<PortInfo> info = info_;
  info.view()
      .set(PortInfo::lid, port_.lid())
      .set(PortInfo::lmc, port_.subnet.lmc)
      .set(PortInfo::phys_state, physical_state::link_up)
      .set(PortInfo::pkey_violations, saturated(port_.counters().bad_pkey))
      .set(PortInfo::qkey_violations, saturated(port_.counters().bad_qkey));
  if (!port_.link_up()) {
    info.view()
        .set(PortInfo::state, port_state::down)
        .set(PortInfo::phys_state,
             port_.enabled() ? physical_state::polling : physical_state::disabled);
  }
  return info;
}

bool SubnetAgent::answer(std::span<std::byte, wire::mad_size> mad, bool check_m_key) {
  const View<MadHeader> header{mad.data()};
  const View<wire::Smp> smp{mad.data()};
  const uint32_t method = header.get(MadHeader::method);
  const bool set = method == wire::mad_method::set;
  const auto mgmt_class = header.get<uint8_t>(MadHeader::mgmt_class);
  const bool subnet = wire::mad_class::is_subnet(mgmt_class);
  const uint64_t own_key = info_.view().get(PortInfo::m_key);
  const bool stranger =
      subnet && check_m_key && own_key != 0 && own_key != smp.get(wire::Smp::m_key);
  if (stranger && !admits_stranger(set)) {
    return false;
  }

  const auto attribute = header.get<wire::SubnetAttribute>(MadHeader::attribute);
  uint16_t status = mad_status::unsupported_attribute;
  if (header.get(MadHeader::class_version) != 1) {
    status = mad_status::bad_version;
  } else if (!set && method != wire::mad_method::get) {
    status = mad_status::unsupported_method;
  } else if (subnet) {
    const Data data = smp.at(wire::Smp::data);
    status = answer_subnet(attribute, header.get(MadHeader::modifier), set, data);
    if (stranger && attribute == wire::SubnetAttribute::port_info &&
        info_.view().get(PortInfo::m_key_protection) != 0) {
      View<PortInfo>{data.data()}.set(PortInfo::m_key, 0);
    }
  } else if (mgmt_class == wire::mad_class::performance) {
    const PortCounters& counts = port_.counters();
    status = performance_.answer(
        header.get<wire::PerformanceAttribute>(MadHeader::attribute), set,
        mad.subspan(wire::performance_data_offset),
        {counts.rdma_sent, counts.rdma_received, counts.malformed + counts.bad_icrc}, port_number_);
  }
  header.set(MadHeader::method, wire::mad_method::get_response).set(MadHeader::status, status);
  return true;
}

bool SubnetAgent::admits_stranger(bool set) {
  const auto info = info_.view();
  if (!set && info.get(PortInfo::m_key_protection) < 2) {
    return true;
  }
  info.set(PortInfo::m_key_violations,
           std::min(info.get(PortInfo::m_key_violations) + 1, PortInfo::m_key_violations.max()));
  return false;
}

uint16_t SubnetAgent::answer_subnet(wire::SubnetAttribute attribute, uint32_t modifier, bool set,
                                    Data data) {
  using enum wire::SubnetAttribute;
  if (attribute == pkey_table) {
    return access_pkeys(modifier & UINT16_MAX, set, data);
  }
  if (attribute == guid_info) {
    return access_guids(modifier, set, data);
  }
  if (attribute == port_info) {
    if (const uint32_t asked = modifier & UINT8_MAX; asked != 0 && asked != port_number_) {
      return mad_status::invalid_value;
    }
    const uint16_t status = set ? set_port_info(ConstView<PortInfo>{data.data()}) : 0;
    std::ranges::copy(this->port_info().view().bytes(), data.begin());
    return status;
  }
  std::ranges::fill(data, std::byte{});
  // With one data lane, every SL maps to lane 0 whatever is set.
  if (attribute == sl_to_vl_table || attribute == extended_port_info) {
    return 0;
  }
  if (set || (attribute != node_description && attribute != node_info)) {
    return mad_status::unsupported_attribute;
  }
  if (attribute == node_info) {
    describe_node(data, node_guid_)
        .set(wire::NodeInfo::device_id, device_id_)
        .set(wire::NodeInfo::port_count, port_count_)
        .set(wire::NodeInfo::port_guid, port_.guid())
        .set(wire::NodeInfo::local_port, port_number_);
  } else {
    std::ranges::copy(description_, data.begin());
  }
  return 0;
}

View<wire::NodeInfo> SubnetAgent::describe_node(std::span<std::byte> data, uint64_t guid) {
  using wire::NodeInfo;
  constexpr uint32_t channel_adapter = 1;
  return View<NodeInfo>{data.data()}
      .set(NodeInfo::base_version, wire::mad_base_version)
      .set(NodeInfo::class_version, 1)
      .set(NodeInfo::node_type, channel_adapter)
      .set(NodeInfo::port_count, 1)
      .set(NodeInfo::system_image_guid, guid)
      .set(NodeInfo::node_guid, guid)
      .set(NodeInfo::port_guid, guid)
      .set(NodeInfo::partition_cap, pkey_table_size)
      .set(NodeInfo::local_port, 1)
      .set(NodeInfo::vendor_id, mellanox_oui);
}

uint16_t SubnetAgent::set_port_info(ConstView<PortInfo> wanted) {
  const auto info = info_.view();
  const uint32_t state = wanted.get(PortInfo::state);
  const uint32_t physical = wanted.get(PortInfo::phys_state);
  const auto lid = wanted.get<uint16_t>(PortInfo::lid);
  const auto lmc = wanted.get<uint8_t>(PortInfo::lmc);
  const bool next_state = state >= port_state::armed && state <= port_state::active &&
                          port_.link_up() && state == info.get(PortInfo::state) + 1;
  if ((state > port_state::down && !next_state) || physical > physical_state::disabled ||
      (lid != port_.lid() && (lid == 0 || lid > wire::max_unicast_lid)) ||
      wanted.get(PortInfo::neighbour_mtu) > mtu_4096) {
    return mad_status::invalid_value;
  }

  const bool moved = lid != port_.lid() || lmc != port_.subnet.lmc;
  const bool renamed = wanted.get(PortInfo::gid_prefix) != info.get(PortInfo::gid_prefix);
  const bool new_manager = wanted.get(PortInfo::sm_lid) != info.get(PortInfo::sm_lid);
  info.set(PortInfo::m_key, wanted.get(PortInfo::m_key))
      .set(PortInfo::gid_prefix, wanted.get(PortInfo::gid_prefix));
  for (const auto field :
       {PortInfo::sm_lid, PortInfo::sm_sl, PortInfo::m_key_lease_period, PortInfo::m_key_protection,
        PortInfo::m_key_violations, PortInfo::neighbour_mtu, PortInfo::subnet_timeout,
        PortInfo::phy_error_threshold, PortInfo::overrun_threshold}) {
    info.set(field, wanted.get(field));
  }
  port_.subnet.lmc = lmc;
  port_.set_lid(lid);
  publish_gids();

  const bool retrains = state == port_state::down || physical != 0;
  managed_ = managed_ || retrains;
  if (retrains || next_state) {
    enter(retrains ? port_state::init : state);
  }
  if (physical != 0) {
    port_.set_enabled(physical != physical_state::disabled);
  }
  raise_if(moved, SubnetEvent::lid);
  raise_if(new_manager && !moved, SubnetEvent::sm);
  raise_if(renamed, SubnetEvent::gid);
  raise_if(wanted.get<bool>(PortInfo::client_reregister), SubnetEvent::client_reregister);
  raise_if(retrains && port_.link_up(), SubnetEvent::initialized);
  raise_if(!retrains && state == port_state::active, SubnetEvent::active);
  return 0;
}

uint16_t SubnetAgent::access_pkeys(uint32_t block, bool set, Data data) {
  if (block >= pkey_table_size / wire::pkeys_per_block) {
    return mad_status::invalid_value;
  }
  const auto before = port_.subnet.pkeys;
  for (size_t index = 0; index < wire::pkeys_per_block; ++index) {
    uint16_t& entry = port_.subnet.pkeys[block * wire::pkeys_per_block + index];
    std::byte* const place = &data[index * sizeof entry];
    entry = set ? load<Be16>(place).value() : entry;
    store(place, Be16{entry});
  }
  raise_if(before != port_.subnet.pkeys, SubnetEvent::pkeys);
  return 0;
}

uint16_t SubnetAgent::access_guids(uint32_t block, bool set, Data data) {
  static_assert(guid_table_size == wire::guids_per_block);
  if (block != 0) {
    return mad_status::invalid_value;
  }
  const auto before = guids_;
  for (size_t index = 0; index < guids_.size(); ++index) {
    std::byte* const place = &data[index * sizeof(uint64_t)];
    // The first is the card's own.
    guids_[index] = set && index != 0 ? load<Be64>(place).value() : guids_[index];
    store(place, Be64{guids_[index]});
  }
  if (before != guids_) {
    publish_gids();
    raise_if(true, SubnetEvent::gid);
  }
  return 0;
}

void SubnetAgent::publish_gids() {
  if (port_.link_layer() != LinkLayer::infiniband) {
    return;
  }
  for (unsigned index = 0; index < guids_.size(); ++index) {
    const std::array<Be64, 2> gid{info_.view().get(PortInfo::gid_prefix), guids_[index]};
    port_.set_address(index, guids_[index] == 0
                                 ? std::nullopt
                                 : std::optional{LocalAddress{.gid = load<wire::Gid>(&gid)}});
  }
}

void SubnetAgent::raise_if(bool happened, SubnetEvent event) const {
  if (happened && handler_) {
    handler_(event);
  }
}

}  // namespace rdmadev::emu
