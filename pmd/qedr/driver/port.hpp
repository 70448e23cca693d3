// The function's Ethernet port: its addresses and its link.
#pragma once

#include "lib/wire/envelope.hpp"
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

  const std::vector<wire::Gid>& gids() const { return gids_; }
  std::optional<uint16_t> vlan() const { return vlan_; }
  uint32_t ethernet_mtu() const { return ethernet_mtu_; }

  Result<> check_family(const rdmadev_path& path) const;
  wire::Addressing addressing(const rdmadev_path& path) const;

 private:
  bool link_is_up();

  Lifecycle& card_;
  std::vector<wire::Gid> gids_;
  std::optional<uint16_t> vlan_;
  uint32_t roce_version_ = 0;
  uint32_t ethernet_mtu_ = 0;
  uint32_t path_mtu_ = 0;
  bool opened_ = false;
  bool reported_up_ = false;
};

}  // namespace rdmadev::qedr
