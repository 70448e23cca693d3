// The ramrods of a QP's halves: the responder in an even context, and the requester in the next.
#pragma once

#include <cstdint>

#include "pmd/qedr/hw/layout.hpp"

namespace rdmadev::qedr::hw {

// A QP's number is this and its responder's context.
inline constexpr uint32_t qp_number_base = 0xff0000;

RDMADEV_NAMED_ENUM(RoceFlavor, uint8_t, (plain_roce, 0) (rroce_ipv4, 1) (rroce_ipv6, 2));

// MACs and GIDs go through swap_each, and an IPv4 address is the last word of an empty GID. cq_cid
// has the opaque function above the CQ's context. The MTU is in bytes.
RDMADEV_LITTLE_LAYOUT(CreateResponder, at(0x88),
  (Bits, roce_flavor, at(0x0), 2)
  (Bits, rdma_rd_en, at(0x0, 2), 1)
  (Bits, rdma_wr_en, at(0x0, 3), 1)
  (Bits, atomic_en, at(0x0, 4), 1)
  (Bits, srq_flg, at(0x0, 5), 1)
  (Bits, e2e_flow_control_en, at(0x0, 6), 1)
  (Bits, reserved_key_en, at(0x0, 7), 1)
  (Bits, pri, at(0x1), 3)
  (Bits, min_rnr_nak_timer, at(0x1, 3), 5)
  (Bits, xrc_flag, at(0x2), 1)
  (Bits, force_lb, at(0x2, 2), 1)
  (Bits, max_ird, at(0x6), 8)
  (Bits, traffic_class, at(0x7), 8)
  (Bits, hop_limit, at(0x8), 8)
  (Bits, irq_num_pages, at(0x9), 8)
  (Bits, p_key, at(0xa), 16)
  (Bits, flow_label, at(0xc), 32)
  (Bits, dst_qp_id, at(0x10), 32)
  (Bits, stats_counter_id, at(0x14), 8)
  (Bits, mtu, at(0x16), 16)
  (Bits, initial_psn, at(0x18), 32)
  (Bits, pd, at(0x1c), 16)
  (Bits, rq_num_pages, at(0x1e), 16)
  (Bits, srq_idx, at(0x20), 16)
  (Bits, opaque_fid, at(0x22), 16)
  (Bits64, rq_pbl_addr, at(0x24))
  (Bits64, irq_pbl_addr, at(0x2c))
  (Bytes, local_mac_addr, at(0x34), 48)
  (Bytes, remote_mac_addr, at(0x3a), 48)
  (Bits, vlan_id, at(0x40), 16)
  (Bits, udp_src_port, at(0x42), 16)
  (Bytes, src_gid, at(0x44), 128)
  (Bytes, dst_gid, at(0x54), 128)
  (Bits64, qp_handle_for_cqe, at(0x64))
  (Bits64, qp_handle_for_async, at(0x6c))
  (Bits, low_latency_phy_queue, at(0x74), 16)
  (Bits, vport_id, at(0x77), 8)
  (Bits, cq_cid, at(0x78), 32)
  (Bits, regular_latency_phy_queue, at(0x7c), 16)
  (Bits, dpi, at(0x7e), 16));

// ack_timeout_val is in milliseconds, and 0 is for ever.
RDMADEV_LITTLE_LAYOUT(CreateRequester, at(0x80),
  (Bits, roce_flavor, at(0x0), 2)
  (Bits, fmr_and_reserved_en, at(0x0, 2), 1)
  (Bits, signaled_comp, at(0x0, 3), 1)
  (Bits, pri, at(0x0, 4), 3)
  (Bits, xrc_flag, at(0x0, 7), 1)
  (Bits, err_retry_cnt, at(0x1), 4)
  (Bits, rnr_nak_cnt, at(0x1, 4), 4)
  (Bits, max_ord, at(0x2), 8)
  (Bits, traffic_class, at(0x3), 8)
  (Bits, hop_limit, at(0x4), 8)
  (Bits, orq_num_pages, at(0x5), 8)
  (Bits, p_key, at(0x6), 16)
  (Bits, flow_label, at(0x8), 32)
  (Bits, dst_qp_id, at(0xc), 32)
  (Bits, ack_timeout_val, at(0x10), 32)
  (Bits, initial_psn, at(0x14), 32)
  (Bits, mtu, at(0x18), 16)
  (Bits, pd, at(0x1a), 16)
  (Bits, sq_num_pages, at(0x1c), 16)
  (Bits, low_latency_phy_queue, at(0x1e), 16)
  (Bits64, sq_pbl_addr, at(0x20))
  (Bits64, orq_pbl_addr, at(0x28))
  (Bytes, local_mac_addr, at(0x30), 48)
  (Bytes, remote_mac_addr, at(0x36), 48)
  (Bits, vlan_id, at(0x3c), 16)
  (Bits, udp_src_port, at(0x3e), 16)
  (Bytes, src_gid, at(0x40), 128)
  (Bytes, dst_gid, at(0x50), 128)
  (Bits, cq_cid, at(0x60), 32)
  (Bits64, qp_handle_for_cqe, at(0x64))
  (Bits64, qp_handle_for_async, at(0x6c))
  (Bits, stats_counter_id, at(0x74), 8)
  (Bits, vport_id, at(0x76), 8)
  (Bits, edpm_mode, at(0x77), 1)
  (Bits, force_lb, at(0x77, 2), 1)
  (Bits, regular_latency_phy_queue, at(0x7c), 16)
  (Bits, dpi, at(0x7e), 16));

// A field counts only with its _flg.
RDMADEV_LITTLE_LAYOUT(ModifyResponder, at(0x38),
  (Bits, move_to_err_flg, at(0x0), 1)
  (Bits, rdma_rd_en, at(0x0, 1), 1)
  (Bits, rdma_wr_en, at(0x0, 2), 1)
  (Bits, atomic_en, at(0x0, 3), 1)
  (Bits, p_key_flg, at(0x0, 4), 1)
  (Bits, address_vector_flg, at(0x0, 5), 1)
  (Bits, max_ird_flg, at(0x0, 6), 1)
  (Bits, min_rnr_nak_timer_flg, at(0x1), 1)
  (Bits, rdma_ops_en_flg, at(0x1, 1), 1)
  (Bits, min_rnr_nak_timer, at(0x2, 3), 5)
  (Bits, max_ird, at(0x3), 8)
  (Bits, traffic_class, at(0x4), 8)
  (Bits, hop_limit, at(0x5), 8)
  (Bits, p_key, at(0x6), 16)
  (Bits, flow_label, at(0x8), 32)
  (Bits, mtu, at(0xc), 16)
  (Bytes, src_gid, at(0x18), 128)
  (Bytes, dst_gid, at(0x28), 128));

RDMADEV_LITTLE_LAYOUT(ModifyRequester, at(0x40),
  (Bits, move_to_err_flg, at(0x0), 1)
  (Bits, move_to_sqd_flg, at(0x0, 1), 1)
  (Bits, en_sqd_async_notify, at(0x0, 2), 1)
  (Bits, p_key_flg, at(0x0, 3), 1)
  (Bits, address_vector_flg, at(0x0, 4), 1)
  (Bits, max_ord_flg, at(0x0, 5), 1)
  (Bits, rnr_nak_cnt_flg, at(0x0, 6), 1)
  (Bits, err_retry_cnt_flg, at(0x0, 7), 1)
  (Bits, ack_timeout_flg, at(0x1), 1)
  (Bits, err_retry_cnt, at(0x2), 4)
  (Bits, rnr_nak_cnt, at(0x2, 4), 4)
  (Bits, max_ord, at(0x3), 8)
  (Bits, traffic_class, at(0x4), 8)
  (Bits, hop_limit, at(0x5), 8)
  (Bits, p_key, at(0x6), 16)
  (Bits, flow_label, at(0x8), 32)
  (Bits, ack_timeout_val, at(0xc), 32)
  (Bits, mtu, at(0x10), 16)
  (Bytes, src_gid, at(0x20), 128)
  (Bytes, dst_gid, at(0x30), 128));

// Of either half. Only a requester drains.
RDMADEV_LITTLE_LAYOUT(QueryQpOutput, at(0x8),
  (Bits, psn, at(0x0), 32)
  (Bits, err_flg, at(0x4), 1)
  (Bits, sq_draining_flg, at(0x4, 1), 1));

RDMADEV_LITTLE_LAYOUT(DestroyQpOutput, at(0x8),
  (Bits, cq_prod, at(0x0), 32));

}  // namespace rdmadev::qedr::hw
