// The function's port: its addresses, its state, and how a path leaves it.
#pragma once

#include "pmd/common/port_addresses.hpp"
#include "pmd/mlx5/driver/port_registers.hpp"
#include "pmd/mlx5/hw/qp.hpp"
#include "pmd/mlx5/hw/vport.hpp"
#include "pmd/mlx5/hw/wqe.hpp"

namespace rdmadev::mlx5 {

class Port {
 public:
  Port(Firmware& firmware, const Capabilities& caps) : firmware_(firmware), caps_(caps) {}

  Result<> start(const Settings& settings);
  Result<> stop();

  uint64_t node_guid() const { return node_guid_; }
  uint32_t largest_frame() const { return largest_frame_; }
  Result<rdmadev_port_info> query();
  const PortFeatures& features() const { return features_; }
  const DscpMap& dscp_map() const { return dscp_map_; }
  Result<> describe_ethernet(rdmadev_ethernet_info& info);
  Result<Record<hw::HcaVportContext>> query_infiniband();
  Result<rdmadev_gid> gid(uint32_t index);
  Result<> set_gid(uint32_t index, const rdmadev_gid& gid);
  uint32_t max_gids() const { return own_.max_gids; }
  Result<rdmadev_path> loopback_path();

  // The QP numbers pick a flow when the path has no label.
  Result<> encode(const rdmadev_path& path, uint32_t local_qpn, uint32_t remote_qpn,
                  View<hw::Ads> to) const;
  Result<hw::AddressVector> address_vector(const rdmadev_path& path) const;

 private:
  Result<> start_ethernet(const Settings& settings);
  Result<> start_infiniband(const Settings& settings);
  Result<> set_mtu(uint32_t limit);
  Result<> enable_roce(bool enabled);
  Result<> set_address(uint32_t index, const wire::Gid& gid, uint16_t vlan);
  Result<> fit_to_fabric(const EthernetSettings& settings);
  Result<> set_link(hw::PortStatus wanted);
  Result<> check_path(const rdmadev_path& path) const;
  uint16_t udp_source_port(uint32_t flow) const;

  Firmware& firmware_;
  const Capabilities& caps_;
  PortFeatures features_;
  DscpMap dscp_map_ = default_dscp_map;
  uint64_t node_guid_ = 0;
  uint32_t active_mtu_ = 0;  // Ethernet
  uint32_t largest_frame_ = 0;
  bool roce_enabled_ = false;
  bool requires_grh_ = false;  // InfiniBand
  PortAddresses own_;          // Ethernet
};

}  // namespace rdmadev::mlx5
