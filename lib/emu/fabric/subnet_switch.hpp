// The InfiniBand switch of a fabric. It has no process: its state is shared, and the member that
// sends a packet to it does its work. Member N is on port N.
#pragma once

#include "lib/emu/fabric/folder.hpp"
#include "lib/wire/mad.hpp"
#include "lib/wire/mad_attributes.hpp"

namespace rdmadev::emu::fabric {

class SubnetSwitch {
 public:
  SubnetSwitch(const Folder& folder, unsigned own_place)
      : folder_(folder), state_(folder.state().infiniband), own_port_(own_place + 1) {}

  // Whether packets with this destination are for handle().
  bool takes(uint16_t lid) const;
  // The place to which the subnet manager has routed the LID, if it has.
  std::optional<unsigned> route(uint16_t lid) const;

  // Passes a management packet on, or writes the answer over it. Returns the place that it goes to.
  std::optional<unsigned> handle(std::span<std::byte> frame);
  // For the subnet manager's own member: writes a trap if a link has changed, and gives its size.
  size_t write_trap_if_due(std::byte* frame);

 private:
  using Data = std::span<std::byte>;

  uint16_t own_lid() const;
  View<wire::PortInfo> port_info(unsigned port) const;
  void look_at_link(unsigned port);
  void look_at_links();
  std::optional<unsigned> follow_directed_route(std::byte* mad, wire::Lrh& lrh);
  bool answer(std::byte* mad);
  // Each returns the MAD's status.
  uint16_t access(wire::SubnetAttribute attribute, uint32_t modifier, bool set, Data data);
  uint16_t access_counters(wire::PerformanceAttribute attribute, bool set, Data data);
  uint16_t access_port(unsigned port, bool set, Data data);
  uint16_t set_port(unsigned port, ConstView<wire::PortInfo> wanted);
  uint16_t access_switch(bool set, Data data);
  uint16_t access_routes(uint32_t block, bool set, Data data);

  const Folder& folder_;
  InfinibandSwitch& state_;
  unsigned own_port_;
  uint32_t reported_changes_ = 0;
};

}  // namespace rdmadev::emu::fabric
