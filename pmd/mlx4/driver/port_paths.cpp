// The two forms that a path takes: in a QP's context, and in a datagram's WQE.
#include "pmd/mlx4/driver/port.hpp"

namespace rdmadev::mlx4 {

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
        .set(QpPath::sched_queue, schedule(hw::sched_default | path.sl << hw::sched_ib_sl_shift));
    return;
  }
  to.set(QpPath::link_type, hw::PathLinkType::eth)
      .set(QpPath::sched_queue, schedule(hw::sched_default | path.sl << hw::sched_priority_shift))
      .set(QpPath::feup, hw::feup_force_priority | (own_.vlan ? hw::feup_force_vlan : 0))
      .set(QpPath::fl, own_.vlan ? hw::path_cvlan : 0)
      .set(QpPath::vlan_index, own_.vlan ? hw::first_regular_vlan_index : 0);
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
  av.port_pd = number_ << hw::av_port_shift | (own_.vlan ? hw::av_vlan_present : 0);
  if (is_ethernet()) {
    segment.mac = std::to_array(path.dmac);
    segment.vlan = own_.vlan ? *own_.vlan | path.sl << wire::vlan_priority_shift : 0;
  } else {
    av.dlid = path.dlid;
  }
  return segment;
}

}  // namespace rdmadev::mlx4
