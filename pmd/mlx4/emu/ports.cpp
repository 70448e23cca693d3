#include "pmd/mlx4/emu/ports.hpp"

#include <fmt/ranges.h>

#include "lib/wire/headers.hpp"

namespace rdmadev::mlx4::emu {

// A port without a cable has no type to sense, so it is what the firmware suggests.
Result<NetworkPorts> open_network_ports(DeviceArgs& args, const Options& options) {
  NetworkPorts ports(options.port_count);
  const generic::Port& cabled =
      *(ports[options.cabled_port - 1] = RDMADEV_TRY(generic::Port::open(args)));
  if (options.port_count == 2) {
    const bool ethernet = options.is_vpi() ? options.suggested_type == hw::PortType::eth
                                           : cabled.link_layer() == generic::LinkLayer::ethernet;
    wire::Mac mac = cabled.mac();
    mac[1] ^= 1;
    DeviceArgs keys = RDMADEV_TRY(DeviceArgs::parse(fmt::format(
        "{},link={},lid=0,mac={:02x}", args.name(), ethernet ? "eth" : "ib", fmt::join(mac, ":"))));
    ports[2 - options.cabled_port] = RDMADEV_TRY(generic::Port::open(keys));
  }
  return ports;
}

Ports::Ports(const NetworkPorts& network, generic::MemoryKeys& keys, const Options& options)
    : options_(options) {
  for (const auto& port : network) {
    ports_.push_back(std::make_unique<PortControl>(*port, ports_.size() + 1,
                                                   network.front()->guid(), keys, options));
  }
}

void Ports::reset() { std::ranges::for_each(ports_, &PortControl::reset); }

void Ports::close() { std::ranges::for_each(ports_, &PortControl::close); }

void Ports::open(const Events& events, CommandTable& commands) {
  for (const auto& port : ports_) {
    port->open(events);
  }
  commands.add(Opcode::init_port, for_named_port(&PortControl::enable));
  commands.add(Opcode::close_port, for_named_port(&PortControl::enable));
  commands.add(Opcode::set_port, for_named_port(&PortControl::set));
  commands.add(Opcode::mad_ifc, for_named_port(&PortControl::answer_mad));
  commands.add(Opcode::dump_eth_stats, for_named_port(&PortControl::dump_statistics));
  commands.add(Opcode::set_vlan_fltr, for_named_port(&PortControl::set_filter));
  commands.add(Opcode::set_mcast_fltr, for_named_port(&PortControl::set_filter));
  commands.add(Opcode::diag_rprt, this, &Ports::report_errors);
  commands.add(Opcode::set_node, [this](Command& command) -> Result<> {
    for (const auto& port : ports_) {
      RDMADEV_TRY(port->set_description(command));
    }
    return {};
  });
  if (options_.pro) {
    commands.add(Opcode::config_dev, this, &Ports::configure);
  }
}

Result<PortControl*> Ports::find(uint32_t number) {
  if (number == 0 || number > ports_.size()) {
    return refuse(CommandStatus::bad_param, "there is no port {}", number);
  }
  return ports_[number - 1].get();
}

Result<> Ports::configure(Command& command) const {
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

Result<> Ports::report_errors(Command& command) const {
  using hw::DiagCounters;
  if (command.op_modifier != hw::diag_transport_errors) {
    return refuse(CommandStatus::bad_op, "there is no report {}", command.op_modifier);
  }
  using enum generic::Status;
  generic::PortCounters counters;
  for (const auto& port : ports_) {
    counters = generic::combine_counters(counters, port->counters_since_reset(), std::plus{});
  }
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
