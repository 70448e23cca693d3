// The commands of the card's one port, and the tables that paths refer to.
#pragma once

#include "lib/emu/subnet_agent.hpp"
#include "pmd/mlx4/emu/events.hpp"
#include "pmd/mlx4/hw/port.hpp"

namespace rdmadev::mlx4::emu {

inline constexpr uint32_t only_port = 1;

class PortControl {
 public:
  PortControl(generic::Port& port, const Options& options);

  void reset();
  void open(const Events& events, CommandTable& commands);
  void close() { events_ = nullptr; }
  Result<> query(Command& command) const;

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
  Result<> enable(const Command& command);
  Result<> set(Command& command);
  Result<> set_general(Command& command);
  Result<> set_macs(const Command& command);
  Result<> set_vlans(const Command& command);
  Result<> set_gids(const Command& command, bool versioned);
  Result<> answer_mad(Command& command);
  Result<> configure(Command& command) const;
  Result<> dump_statistics(Command& command);
  Result<> report_errors(Command& command) const;

  generic::Port& port_;
  const Options& options_;
  generic::SubnetAgent agent_;
  const Events* events_ = nullptr;
  std::array<std::optional<wire::Mac>, hw::port_table_size> macs_;
  std::array<std::optional<uint16_t>, hw::port_table_size> vlans_;
  uint64_t dropped_frames_ = 0;
  generic::PortCounters cleared_;
  generic::PortCounters at_reset_;
};

}  // namespace rdmadev::mlx4::emu
