// The one port of the card that is in use: its addresses, and the forms that a path takes on it.
#pragma once

#include "lib/rdmadev/mad_port.hpp"
#include "lib/wire/mad_attributes.hpp"
#include "pmd/common/port_addresses.hpp"
#include "pmd/mlx4/driver/capabilities.hpp"
#include "pmd/mlx4/hw/port.hpp"
#include "pmd/mlx4/hw/qp.hpp"
#include "pmd/mlx4/hw/wqe.hpp"

namespace rdmadev::mlx4 {

class Port {
 public:
  Port(Firmware& firmware, const Capabilities& caps) : firmware_(firmware), caps_(caps) {}

  Result<> start(const Settings& settings);
  Result<> stop();
  Result<rdmadev_port_info> query();
  Result<uint32_t> speed_mbps();
  Result<> set_gid(uint32_t index, const rdmadev_gid& gid);

  uint32_t number() const { return number_; }
  // A value for QpPath::sched_queue, on this port.
  uint32_t schedule(uint32_t queue) const { return queue | (number_ - 1) << hw::sched_port_shift; }
  const PortAddresses& own() const { return own_; }
  bool is_ethernet() const { return own_.roce_version != 0; }
  bool is_roce_v2() const { return own_.roce_version == 2; }
  const wire::Mac& mac() const { return own_.mac; }
  uint32_t largest_frame() const { return largest_frame_; }
  bool has_vlan() const { return own_.vlan.has_value(); }
  uint64_t node_guid() const { return node_guid_; }

  // The firmware keeps what a subnet manager sets, and answers only in its terms.
  template <class Attribute>
  Result<Record<Attribute>> get(wire::SubnetAttribute attribute, uint32_t modifier = 0) {
    const auto data = RDMADEV_TRY(get_data(attribute, modifier));
    return Record<Attribute>{ConstView<Attribute>{data.data()}};
  }
  Result<Record<wire::PortInfo>> port_info() {
    return get<wire::PortInfo>(wire::SubnetAttribute::port_info, number_);
  }
  Result<> set_capabilities(uint32_t mask, bool first_time = false);
  // The P_Keys and the GID, which software puts into the headers of QP0 and QP1.
  Result<> read_subnet_tables();
  const std::vector<uint16_t>& pkeys() const { return pkeys_; }

  void encode(const rdmadev_path& path, View<hw::QpPath> to) const;
  // Without the PD, the QP and the Q_Key.
  hw::DatagramSegment datagram_segment(const rdmadev_path& path) const;

 private:
  Result<std::array<std::byte, 64>> get_data(wire::SubnetAttribute attribute, uint32_t modifier);
  Result<hw::PortType> choose_type(const Settings& settings);
  Result<> start_infiniband(const Settings& settings);
  Result<> start_ethernet(const Settings& settings);
  Result<> set(hw::SetPortPart part, Mailbox contents);
  Result<> set_addresses();
  Result<> write_gid_table(std::span<const wire::Gid> gids);

  Firmware& firmware_;
  const Capabilities& caps_;
  uint32_t number_ = 1;
  Record<hw::QueryPortOut> limits_;
  bool up_ = false;
  uint64_t node_guid_ = 0;
  uint32_t largest_frame_ = 0;
  uint32_t active_mtu_ = 0;
  PortAddresses own_;
  std::vector<uint16_t> pkeys_{0xffff};
};

}  // namespace rdmadev::mlx4
