// The two forms that a path takes: in a QP's context, and in a datagram's WQE.
#include "lib/rdmadev/path_rules.hpp"
#include "pmd/mlx5/driver/port.hpp"

namespace rdmadev::mlx5 {

uint16_t Port::udp_source_port(uint32_t flow) const {
  return std::max<uint32_t>(udp_port_of(flow), caps_[hw::RoceCap::r_roce_min_src_udp_port]);
}

Result<> Port::check_path(const rdmadev_path& path) const {
  // Virtual functions share their port's LID, and only a GID tells them apart.
  if (requires_grh_ && !is_global(path)) {
    return fail(EINVAL, "on a virtual function an InfiniBand path needs a GRH: give it a dgid");
  }
  return own_.check_family(path);
}

Result<> Port::encode(const rdmadev_path& path, uint32_t local_qpn, uint32_t remote_qpn,
                      View<hw::Ads> to) const {
  using hw::Ads;
  RDMADEV_TRY(check_path(path));
  if (is_global(path)) {
    to.set(Ads::src_addr_index, path.sgid_index)
        .set(Ads::hop_limit, hop_limit_of(path))
        .set(Ads::tclass, path.traffic_class)
        .set(Ads::flow_label, path.flow_label);
    store(to.at(Ads::rgid_rip).data(), path.dgid);
  }
  if (!caps_.is_ethernet()) {
    to.set(Ads::rlid, path.dlid).set(Ads::grh, is_global(path)).set(Ads::sl, path.sl);
    return {};
  }
  to.set(Ads::udp_sport, udp_source_port(flow_of(path, local_qpn, remote_qpn)))
      .set(Ads::eth_prio, path.sl)
      .set(Ads::dscp, path.traffic_class >> 2);
  store(to.bytes().data() + Ads::rmac_47_32.bit / 8, path.dmac);
  return {};
}

Result<hw::AddressVector> Port::address_vector(const rdmadev_path& path) const {
  RDMADEV_TRY(check_path(path));
  hw::AddressVector vector{};
  if (is_global(path)) {
    // RoCE always has the header, so there the bit is reserved.
    const uint32_t grh = caps_.is_ethernet() ? 0 : hw::av_grh;
    vector.grh_gid_fl = grh | uint32_t{path.sgid_index} << hw::av_gid_index_shift | path.flow_label;
    vector.hop_limit = hop_limit_of(path);
    vector.tclass = path.traffic_class;
    vector.rgid = std::to_array(path.dgid.raw);
  }
  if (caps_.is_ethernet()) {
    vector.stat_rate_sl = path.sl << 1;
    vector.rlid = udp_source_port(path.flow_label);
    vector.rmac = std::to_array(path.dmac);
  } else {
    vector.stat_rate_sl = path.sl;
    vector.rlid = path.dlid;
  }
  return vector;
}

}  // namespace rdmadev::mlx5
