#include "pmd/mlx4/emu/port_control.hpp"

#include "lib/wire/headers.hpp"

namespace rdmadev::mlx4::emu {
namespace {

using hw::SetPortGeneral;

// Calls visit(index, entry) for a whole table in the mailbox.
template <class Entry, class Visit>
Result<> each_entry(const Command& command, const Visit& visit) {
  std::array<std::byte, Entry::size_bytes * hw::port_table_size> table;
  RDMADEV_TRY(command.read(table));
  for (size_t index = 0; index < hw::port_table_size; ++index) {
    visit(index, ConstView<Entry>{&table[index * Entry::size_bytes]});
  }
  return {};
}

}  // namespace

PortControl::PortControl(generic::Port& port, uint32_t number, uint64_t node_guid,
                         generic::MemoryKeys& keys, const Options& options)
    : port_(port),
      number_(number),
      options_(options),
      agent_(port, options.device_id(), "emulated ConnectX-3"),
      transport_(generic::make_transport(port, keys)) {
  agent_.share_node(node_guid, number, options.port_count);
  port_.on_link_change([this](bool up) {
    agent_.link_changed();
    if (!up || ethernet() || agent_.active()) {
      announce(up);
    }
  });
  agent_.on_event([this](generic::SubnetEvent event) {
    if (event == generic::SubnetEvent::active) {
      announce(true);
    }
  });
}

void PortControl::reset() {
  at_reset_ = port_.counters();
  port_.reset();
  agent_.reset();
  port_.set_enabled(false);
  port_.set_macs({});
  macs_ = {};
  vlans_ = {};
  dropped_frames_ = 0;
  cleared_ = {};
}

Result<> PortControl::check_ethernet() const {
  return ethernet() ? Result<>{} : refuse(CommandStatus::bad_op, "the port is not Ethernet");
}

// These filters only spare the host work, and the steering table decides the same again.
Result<> PortControl::set_filter(const Command& /*command*/) const { return check_ethernet(); }

uint32_t PortControl::pkey_index(uint16_t pkey) const {
  const auto& table = port_.subnet.pkeys;
  return std::ranges::find_if(table, [&](uint16_t own) { return wire::pkeys_match(own, pkey); }) -
         table.begin();
}

void PortControl::announce(bool up) const {
  if (events_ != nullptr) {
    auto event = make_event(hw::EventType::port_change);
    event.view()
        .set(hw::Eqe::subtype, up ? hw::PortChangeSubtype::active : hw::PortChangeSubtype::down)
        .set(hw::Eqe::port, number_);
    events_->post(event);
  }
}

Result<> PortControl::query(Command& command) const {
  using Out = hw::QueryPortOut;
  constexpr uint32_t mtu_4096 = 5;
  constexpr uint32_t widths_1x_4x = 3;
  constexpr uint32_t either_type =
      to_underlying(hw::PortType::ib) | to_underlying(hw::PortType::eth);
  Record<Out> reply;
  reply.view()
      .set(Out::link_up, port_.link_up())
      .set(Out::supported_type, options_.is_vpi() ? either_type : to_underlying(type()))
      .set(Out::suggests_eth,
           (options_.is_vpi() ? options_.suggested_type : type()) == hw::PortType::eth)
      .set(Out::default_sense, options_.senses)
      .set(Out::ib_mtu, mtu_4096)
      .set(Out::eth_mtu, port_.largest_mtu() + hw::ethernet_frame_overhead)
      .set(Out::link_speed, hw::EthernetSpeed::speed_40g)
      .set(Out::width, widths_1x_4x)
      .set(Out::log_max_gids,
           log2_floor(ethernet() ? hw::port_table_size : generic::SubnetAgent::guid_table_size))
      .set(Out::log_max_pkeys, log2_floor(generic::SubnetAgent::pkey_table_size))
      .set(Out::log_max_vlans, log2_floor(hw::port_table_size))
      .set(Out::log_max_macs, log2_floor(hw::port_table_size))
      .set(Out::max_vl, 1);
  store(reply.view().at(Out::mac).data(), port_.mac());
  return command.output(reply);
}

Result<> PortControl::sense(Command& command) const {
  command.out_param = to_underlying(is_cabled() ? type() : hw::PortType::none);
  return {};
}

Result<> PortControl::enable(const Command& command) {
  port_.set_enabled(command.opcode == Opcode::init_port && is_cabled());
  return {};
}

Result<> PortControl::set(Command& command) {
  if (command.op_modifier != (ethernet() ? hw::set_port_eth : hw::set_port_ib)) {
    return refuse(CommandStatus::bad_param, "the op-modifier is for another type of port");
  }
  if (!ethernet()) {
    agent_.set_capabilities(
        RDMADEV_TRY(command.input<hw::SetPortIb>()).view().get(hw::SetPortIb::capability_mask));
    return {};
  }
  switch (static_cast<hw::SetPortPart>(command.modifier >> 8)) {
    case hw::SetPortPart::general:
      return set_general(command);
    case hw::SetPortPart::mac_table:
      return set_macs(command);
    case hw::SetPortPart::vlan_table:
      return set_vlans(command);
    case hw::SetPortPart::gid_table:
      return set_gids(command, false);
    case hw::SetPortPart::roce_addr:
      return set_gids(command, true);
    default:
      return refuse(CommandStatus::bad_op, "the port has no part {:#x}", command.modifier >> 8);
  }
}

Result<> PortControl::set_general(Command& command) {
  const auto record = RDMADEV_TRY(command.input<SetPortGeneral>());
  const auto request = record.view();
  if (request.get<bool>(SetPortGeneral::v_roce_mode)) {
    RDMADEV_TRY(check_limit("roce_mode", request.get(SetPortGeneral::roce_mode),
                            options_.pro ? hw::roce_mode_v1_v2 : 0));
  }
  if (request.get<bool>(SetPortGeneral::v_mtu)) {
    const uint32_t mtu = request.get(SetPortGeneral::mtu) - hw::ethernet_frame_overhead;
    // Linux adds the FCS twice.
    RDMADEV_TRY(check_limit("the MTU", mtu, port_.largest_mtu() + 4));
    port_.set_mtu(std::min(mtu, port_.largest_mtu()));
  }
  return {};
}

Result<> PortControl::set_macs(const Command& command) {
  std::vector<wire::Mac> valid;
  RDMADEV_TRY(each_entry<hw::MacEntry>(command, [&](size_t index, auto entry) {
    macs_[index].reset();
    if (entry.get(hw::MacEntry::valid) != 0) {
      macs_[index] = valid.emplace_back(load<wire::Mac>(entry.at(hw::MacEntry::mac).data()));
    }
  }));
  port_.set_macs(std::move(valid));
  return {};
}

Result<> PortControl::set_vlans(const Command& command) {
  return each_entry<hw::VlanEntry>(command, [&](size_t index, auto entry) {
    vlans_[index].reset();
    if (entry.get(hw::VlanEntry::valid) != 0 && index >= hw::first_regular_vlan_index) {
      vlans_[index] = entry.get(hw::VlanEntry::vlan);
    }
  });
}

Result<> PortControl::set_gids(const Command& command, bool versioned) {
  const auto publish = [&](size_t index, std::span<const std::byte> gid, bool roce_v1) {
    const generic::LocalAddress address{
        .gid = load<wire::Gid>(gid.data()), .roce_v1 = roce_v1, .any_link = true};
    if (address.gid != wire::Gid{}) {
      port_.set_address(index, address);
    } else if (port_.address(index) != nullptr) {
      port_.set_address(index, std::nullopt);
    }
  };
  if (!versioned) {
    return each_entry<hw::GidEntry>(command, [&](size_t index, auto entry) {
      publish(index, entry.at(hw::GidEntry::gid), true);
    });
  }
  if (!options_.pro) {
    return refuse(CommandStatus::bad_op, "this card has RoCE v1 alone");
  }
  return each_entry<hw::RoceAddrEntry>(command, [&](size_t index, auto entry) {
    publish(index, entry.at(hw::RoceAddrEntry::gid), entry.get(hw::RoceAddrEntry::version) == 0);
  });
}

Result<> PortControl::answer_mad(Command& command) {
  std::array<std::byte, wire::mad_size> mad;
  RDMADEV_TRY(command.read(mad));
  if (!agent_.answer(mad, (command.op_modifier & hw::mad_ifc::ignore_mkey) == 0)) {
    return refuse(CommandStatus::bad_pkt, "the SMP has the wrong M_Key");
  }
  return command.write(mad);
}

Result<> PortControl::dump_statistics(Command& command) {
  using generic::PortCounters;
  using generic::TrafficCount;
  using hw::EthStats;
  RDMADEV_TRY(check_ethernet());
  const PortCounters& now = port_.counters();
  const auto received = [](const PortCounters& counters, uint64_t TrafficCount::* unit) {
    return counters.raw_received.*unit + counters.rdma_received.*unit;
  };
  const auto sent = [](const PortCounters& counters, uint64_t TrafficCount::* unit) {
    return counters.raw_sent.*unit + counters.rdma_sent.*unit;
  };
  const auto since = [&](auto count, auto unit) {
    return count(now, unit) - count(cleared_, unit);
  };
  Record<EthStats> reply;
  reply.view()
      .set(EthStats::rtot_novlan, since(received, &TrafficCount::packets))
      .set(EthStats::roct_novlan, since(received, &TrafficCount::bytes))
      .set(EthStats::ttot_novlan, since(sent, &TrafficCount::packets))
      .set(EthStats::toct_novlan, since(sent, &TrafficCount::bytes))
      .set(EthStats::rcrc, now.bad_icrc - cleared_.bad_icrc)
      .set(EthStats::rdroplength, now.oversized - cleared_.oversized)
      .set(EthStats::rdropovflw, dropped_frames_);
  if ((command.modifier & hw::dump_eth_stats_reset) != 0) {
    cleared_ = now;
    dropped_frames_ = 0;
  }
  return command.output(reply);
}

}  // namespace rdmadev::mlx4::emu
