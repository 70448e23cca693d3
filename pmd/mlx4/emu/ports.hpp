// The card's one or two ports, and the commands that concern them all.
#pragma once

#include "pmd/mlx4/emu/port_control.hpp"

namespace rdmadev::mlx4::emu {

// By port number, from 1.
using NetworkPorts = std::vector<std::unique_ptr<generic::Port>>;

// Takes the keys of the port that has the link.
Result<NetworkPorts> open_network_ports(DeviceArgs& args, const Options& options);

class Ports {
 public:
  Ports(const NetworkPorts& network, generic::MemoryKeys& keys, const Options& options);

  void reset();
  void open(const Events& events, CommandTable& commands);
  void close();

  Result<PortControl*> find(uint32_t number);
  // A handler for the port in the low byte of the input modifier.
  template <class Method>
  CommandTable::Handler for_named_port(Method method) {
    return [this, method](Command& command) -> Result<> {
      return (RDMADEV_TRY(find(command.modifier & UINT8_MAX))->*method)(command);
    };
  }

  std::span<const std::unique_ptr<PortControl>> all() const { return ports_; }
  bool has_ethernet() const { return std::ranges::any_of(ports_, &PortControl::ethernet); }

 private:
  Result<> configure(Command& command) const;
  Result<> report_errors(Command& command) const;

  const Options& options_;
  std::vector<std::unique_ptr<PortControl>> ports_;
};

}  // namespace rdmadev::mlx4::emu
