// The commands of one of the card's ports, and the tables that paths refer to.
#pragma once

#include "lib/emu/subnet_agent.hpp"
#include "lib/emu/transport.hpp"
#include "pmd/mlx4/emu/events.hpp"
#include "pmd/mlx4/hw/port.hpp"

namespace rdmadev::mlx4::emu {

class PortControl {
 public:
  PortControl(generic::Port& port, uint32_t number, uint64_t node_guid, generic::MemoryKeys& keys,
              const Options& options);

  void reset();
  void open(const Events& events) { events_ = &events; }
  void close() { events_ = nullptr; }

  Result<> query(Command& command) const;
  Result<> sense(Command& command) const;
  Result<> enable(const Command& command);
  Result<> set(Command& command);
  Result<> set_filter(const Command& command) const;
  Result<> set_description(const Command& command) { return command.read(agent_.description()); }
  Result<> answer_mad(Command& command);
  Result<> dump_statistics(Command& command);

  uint32_t number() const { return number_; }
  generic::Transport& transport() const { return *transport_; }
  generic::PortCounters counters_since_reset() const {
    return generic::combine_counters(port_.counters(), at_reset_, std::minus{});
  }
  generic::Port& port() const { return port_; }
  bool ethernet() const { return port_.link_layer() == generic::LinkLayer::ethernet; }
  const std::optional<wire::Mac>& mac(uint32_t index) const { return macs_[index % macs_.size()]; }
  std::optional<uint16_t> vlan(uint32_t index) const { return vlans_[index % vlans_.size()]; }
  uint16_t pkey(uint32_t index) const {
    return agent_.pkey(index % generic::SubnetAgent::pkey_table_size);
  }
  uint32_t pkey_index(uint16_t pkey) const;

  // A frame that found no receive.
  void count_drop() { ++dropped_frames_; }

 private:
  void announce(bool up) const;
  hw::PortType type() const { return ethernet() ? hw::PortType::eth : hw::PortType::ib; }
  bool is_cabled() const { return number_ == options_.cabled_port; }
  Result<> check_ethernet() const;
  Result<> set_general(Command& command);
  Result<> set_macs(const Command& command);
  Result<> set_vlans(const Command& command);
  Result<> set_gids(const Command& command, bool versioned);

  generic::Port& port_;
  uint32_t number_;
  const Options& options_;
  generic::SubnetAgent agent_;
  std::unique_ptr<generic::Transport> transport_;
  const Events* events_ = nullptr;
  std::array<std::optional<wire::Mac>, hw::port_table_size> macs_;
  std::array<std::optional<uint16_t>, hw::port_table_size> vlans_;
  uint64_t dropped_frames_ = 0;
  generic::PortCounters cleared_;
  generic::PortCounters at_reset_;
};

}  // namespace rdmadev::mlx4::emu
