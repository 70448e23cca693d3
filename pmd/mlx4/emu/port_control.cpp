#include "pmd/mlx4/emu/port_control.hpp"

#include "lib/wire/headers.hpp"

namespace rdmadev::mlx4::emu {
namespace {

using hw::SetPortGeneral;

constexpr uint32_t port_mask = 0xff;

Result<> check_port(uint32_t modifier) {
  if ((modifier & port_mask) != only_port) {
    return refuse(CommandStatus::bad_param, "there is no port {}", modifier & port_mask);
  }
  return {};
}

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

PortControl::PortControl(generic::Port& port, const Options& options)
    : port_(port), options_(options), agent_(port, options.device_id(), "emulated ConnectX-3") {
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

void PortControl::open(const Events& events, CommandTable& commands) {
  events_ = &events;
  commands.add(Opcode::init_port, this, &PortControl::enable);
  commands.add(Opcode::close_port, this, &PortControl::enable);
  commands.add(Opcode::set_port, this, &PortControl::set);
  commands.add(Opcode::mad_ifc, this, &PortControl::answer_mad);
  commands.add(Opcode::diag_rprt, this, &PortControl::report_errors);
  commands.add(Opcode::set_node,
               [this](Command& command) { return command.read(agent_.description()); });
  if (options_.pro) {
    commands.add(Opcode::config_dev, this, &PortControl::configure);
  }
  if (ethernet()) {
    commands.add(Opcode::dump_eth_stats, this, &PortControl::dump_statistics);
    // These filters only spare the host work, and the steering table decides the same again.
    for (const Opcode filter : {Opcode::set_vlan_fltr, Opcode::set_mcast_fltr}) {
      commands.add(filter, [](Command& command) { return check_port(command.modifier); });
    }
  }
}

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
        .set(hw::Eqe::port, only_port);
    events_->post(event);
  }
}

Result<> PortControl::query(Command& command) const {
  using Out = hw::QueryPortOut;
  RDMADEV_TRY(check_port(command.modifier));
  constexpr uint32_t mtu_4096 = 5;
  constexpr uint32_t widths_1x_4x = 3;
  Record<Out> reply;
  reply.view()
      .set(Out::link_up, port_.link_up())
      .set(Out::supported_type, ethernet() ? hw::PortType::eth : hw::PortType::ib)
      .set(Out::suggests_eth, ethernet())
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

Result<> PortControl::enable(const Command& command) {
  RDMADEV_TRY(check_port(command.modifier));
  port_.set_enabled(command.opcode == Opcode::init_port);
  return {};
}

Result<> PortControl::set(Command& command) {
  RDMADEV_TRY(check_port(command.modifier));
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
  RDMADEV_TRY(check_port(command.modifier));
  std::array<std::byte, wire::mad_size> mad;
  RDMADEV_TRY(command.read(mad));
  if (!agent_.answer(mad, (command.op_modifier & hw::mad_ifc::ignore_mkey) == 0)) {
    return refuse(CommandStatus::bad_pkt, "the SMP has the wrong M_Key");
  }
  return command.write(mad);
}

Result<> PortControl::configure(Command& command) const {
  using hw::ConfigDev;
  if (command.op_modifier == hw::config_dev_get) {
    Record<ConfigDev> reply;
    reply.view().set(ConfigDev::roce_v2_udp_dport, wire::roce_udp_port);
    return command.output(reply);
  }
  const auto request = RDMADEV_TRY(command.input<ConfigDev>());
  if (request.view().get<bool>(ConfigDev::update_roce_v2_udp_dport) &&
      request.view().get(ConfigDev::roce_v2_udp_dport) != wire::roce_udp_port) {
    return refuse(CommandStatus::bad_param, "RoCE v2 has UDP port {}", wire::roce_udp_port);
  }
  return {};
}

Result<> PortControl::dump_statistics(Command& command) {
  using generic::PortCounters;
  using generic::TrafficCount;
  using hw::EthStats;
  RDMADEV_TRY(check_port(command.modifier));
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

Result<> PortControl::report_errors(Command& command) const {
  using hw::DiagCounters;
  if (command.op_modifier != hw::diag_transport_errors) {
    return refuse(CommandStatus::bad_op, "there is no report {}", command.op_modifier);
  }
  using enum generic::Status;
  const auto counters = generic::combine_counters(port_.counters(), at_reset_, std::minus{});
  const generic::ErrorCounts& sends = counters.failed_sends;
  const generic::ErrorCounts& receives = counters.failed_receives;
  Record<DiagCounters> reply;
  reply.view()
      .set(DiagCounters::rq_num_lle, receives[local_length])
      .set(DiagCounters::sq_num_lle, sends[local_length])
      .set(DiagCounters::rq_num_lqpoe, receives[local_qp_operation])
      .set(DiagCounters::sq_num_lqpoe, sends[local_qp_operation])
      .set(DiagCounters::rq_num_lpe, receives[local_protection])
      .set(DiagCounters::sq_num_lpe, sends[local_protection])
      .set(DiagCounters::rq_num_wrfe, receives[flushed])
      .set(DiagCounters::sq_num_wrfe, sends[flushed])
      .set(DiagCounters::sq_num_mwbe, sends[bind_error])
      .set(DiagCounters::sq_num_bre, sends[bad_response])
      .set(DiagCounters::rq_num_rire, receives[remote_invalid_request] + counters.refused_requests)
      .set(DiagCounters::sq_num_rire, sends[remote_invalid_request])
      .set(DiagCounters::rq_num_rae, receives[local_access] + counters.refused_accesses)
      .set(DiagCounters::sq_num_rae, sends[remote_access])
      .set(DiagCounters::sq_num_roe, sends[remote_operation])
      .set(DiagCounters::sq_num_tree, sends[retry_exceeded])
      .set(DiagCounters::sq_num_rree, sends[rnr_retry_exceeded])
      .set(DiagCounters::rq_num_rnr, counters.out_of_buffer)
      .set(DiagCounters::sq_num_rnr, counters.rnr_naks_received)
      .set(DiagCounters::rq_num_oos, counters.out_of_sequence)
      .set(DiagCounters::sq_num_oos, counters.sequence_naks_received)
      .set(DiagCounters::rq_num_dup, counters.duplicate_requests)
      .set(DiagCounters::sq_num_to, counters.ack_timeouts);
  return command.output(reply);
}

}  // namespace rdmadev::mlx4::emu
