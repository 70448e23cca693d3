// What a device says of itself. Only the same card can be expected to say the same.
#include "test/probes/rig.hpp"

namespace probe {

PROBE(identity, figures) {
  const Rig rig;
  ibv_port_attr port{};
  must(ibv_query_port(rig.context, 1, &port));
  const ibv_device_attr& device = rig.limits;
  needs(device.vendor_part_id == 4119, "a ConnectX-5");
  answer("firmware", device.fw_ver);
  answer("vendor", device.vendor_id);
  answer("hardware version", device.hw_ver);
  answer("max_qp", device.max_qp);
  answer("max_qp_wr", device.max_qp_wr);
  answer("max_sge", device.max_sge);
  answer("max_cq", device.max_cq);
  answer("max_cqe", device.max_cqe);
  answer("max_mr", device.max_mr);
  answer("max_pd", device.max_pd);
  answer("max_srq", device.max_srq);
  answer("max_srq_wr", device.max_srq_wr);
  answer("max_srq_sge", device.max_srq_sge);
  answer("max_qp_rd_atom", device.max_qp_rd_atom);
  answer("max_qp_init_rd_atom", device.max_qp_init_rd_atom);
  answer("max_res_rd_atom", device.max_res_rd_atom);
  answer("page_size_cap", static_cast<int64_t>(device.page_size_cap));
  answer("local_ca_ack_delay", device.local_ca_ack_delay);
  answer("max_msg_sz", port.max_msg_sz);
  answer("max_mtu", port.max_mtu);
  answer("active_width", port.active_width);
  answer("active_speed", port.active_speed);
  answer("phys_state", port.phys_state);
  answer("pkey_tbl_len", port.pkey_tbl_len);
  answer("gid_tbl_len", port.gid_tbl_len);
}

}  // namespace probe
