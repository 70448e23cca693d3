// The function's Ethernet port: its addresses and its link.
#pragma once

#include "pmd/common/port_addresses.hpp"
#include "pmd/qedr/driver/lifecycle.hpp"

namespace rdmadev::qedr {

class Port {
 public:
  explicit Port(Lifecycle& card) : card_(card) {}

  Result<> configure(const Settings& settings);
  Result<> open();
  Result<> close();

  // Reports a change of the link.
  void look_at_link();
  rdmadev_port_info query();
  uint32_t speed_mbps();
  void set_gid(uint32_t index, const rdmadev_gid& gid) { own_.gids = own_.gids_with(index, gid); }

  const PortAddresses& own() const { return own_; }
  uint32_t ethernet_mtu() const { return ethernet_mtu_; }

 private:
  bool link_is_up();

  Lifecycle& card_;
  PortAddresses own_;
  uint32_t ethernet_mtu_ = 0;
  uint32_t path_mtu_ = 0;
  bool opened_ = false;
  bool reported_up_ = false;
};

}  // namespace rdmadev::qedr
