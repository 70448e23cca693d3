// The three forms that a path takes: in a QP's context, in a datagram's WQE, and as headers.
#include "lib/rdmadev/path_rules.hpp"
#include "pmd/mlx4/driver/port.hpp"

namespace rdmadev::mlx4 {

Result<> Port::check_family(const rdmadev_path& path) const {
  return is_roce_v2() ? check_ip_family(path, gids_[path.sgid_index]) : Result<>{};
}

void Port::encode(const rdmadev_path& path, View<hw::QpPath> to) const {
  using hw::QpPath;
  if (is_global(path)) {
    to.set(QpPath::grh, true)
        .set(QpPath::mgid_index, path.sgid_index)
        .set(QpPath::hop_limit, hop_limit_of(path))
        .set(QpPath::tclass, path.traffic_class)
        .set(QpPath::flow_label, path.flow_label);
    store(to.at(QpPath::rgid).data(), path.dgid);
  }
  if (!is_ethernet()) {
    to.set(QpPath::rlid, path.dlid)
        .set(QpPath::sched_queue, hw::sched_default | path.sl << hw::sched_ib_sl_shift);
    return;
  }
  to.set(QpPath::link_type, hw::PathLinkType::eth)
      .set(QpPath::sched_queue, hw::sched_default | path.sl << hw::sched_priority_shift)
      .set(QpPath::feup, hw::feup_force_priority | (vlan_ ? hw::feup_force_vlan : 0))
      .set(QpPath::fl, vlan_ ? hw::path_cvlan : 0)
      .set(QpPath::vlan_index, vlan_ ? hw::first_regular_vlan_index : 0);
  store(to.at(QpPath::dmac).data(), path.dmac);
}

hw::DatagramSegment Port::datagram_segment(const rdmadev_path& path) const {
  hw::DatagramSegment segment{};
  hw::AddressVector& av = segment.av;
  uint32_t levels = uint32_t{path.sl}
                    << (is_ethernet() ? hw::av_priority_shift : hw::av_ib_sl_shift);
  if (is_global(path)) {
    av = {.g_slid = hw::av_grh,
          .gid_index = path.sgid_index,
          .hop_limit = hop_limit_of(path),
          .dgid = std::to_array(path.dgid.raw)};
    levels |= uint32_t{path.traffic_class} << hw::av_tclass_shift | path.flow_label;
  }
  av.sl_tclass_flowlabel = levels;
  av.port_pd = port_number << hw::av_port_shift | (vlan_ ? hw::av_vlan_present : 0);
  if (is_ethernet()) {
    segment.mac = std::to_array(path.dmac);
    segment.vlan = vlan_ ? *vlan_ | path.sl << wire::vlan_priority_shift : 0;
  } else {
    av.dlid = path.dlid;
  }
  return segment;
}

wire::Addressing Port::addressing(const rdmadev_path& path) const {
  using enum wire::Network;
  const wire::Gid& own = gids_[path.sgid_index];
  wire::Network network = is_global(path) ? infiniband_global : infiniband;
  if (is_ethernet()) {
    network = !is_roce_v2() ? roce_v1 : wire::is_ipv4(own) ? ipv4 : ipv6;
  }
  return {.network = network,
          .source = {own, mac_},
          .destination = {std::to_array(path.dgid.raw), std::to_array(path.dmac), path.dlid},
          .vlan = vlan_,
          .service_level = path.sl,
          .traffic_class = path.traffic_class,
          .hop_limit = hop_limit_of(path),
          .flow_label = path.flow_label,
          .udp_source_port = udp_port_of(path.flow_label)};
}

}  // namespace rdmadev::mlx4
