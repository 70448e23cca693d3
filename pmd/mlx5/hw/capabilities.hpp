// What a function can do, and the commands that read and set it.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::mlx5::hw {

RDMADEV_NAMED_ENUM(CapabilityType, uint16_t,
  (general, 0)
  (ethernet_offloads, 1)
  (odp, 2)
  (atomic, 3)
  (roce, 4)
  (flow_table, 7)
  (qos, 12));

RDMADEV_NAMED_ENUM(CapabilityMode, uint16_t,
  (maximum, 0)
  (current, 1));

// For QUERY_HCA_CAP. SET_HCA_CAP takes the same with the low bit clear.
constexpr uint16_t capability_op_mod(CapabilityType type, CapabilityMode mode) {
  return static_cast<uint16_t>(type) << 1 | static_cast<uint16_t>(mode);
}

RDMADEV_NAMED_ENUM(PortType, uint8_t,
  (ib, 0)
  (eth, 1));

RDMADEV_NAMED_ENUM(UmrFence, uint8_t,
  (strong, 0)
  (small, 1)
  (none, 2));

// The time stamps that a kind of queue can have. A card whose real-time clock is on may offer only
// that one.
RDMADEV_NAMED_ENUM(TimestampCapability, uint8_t,
  (free_running, 0)
  (real_time, 1)
  (free_running_and_real_time, 2));

// A queue's ts_format. Firmware that offers only the free-running clock knows only the value 0.
RDMADEV_NAMED_ENUM(TimestampFormat, uint8_t,
  (free_running, 0)
  (device_default, 1)
  (real_time, 2));

// Which of a command's entry and mailboxes carry signatures.
RDMADEV_NAMED_ENUM(CommandChecksum, uint8_t,
  (none, 0)
  (output_only, 1)
  (both_ways, 3));

// pkey_table_size holds log2(entries / 128), and gid_table_size log2(entries / 8). log_uar_page_sz
// is relative to 4 KiB.
RDMADEV_LAYOUT(CmdHcaCap, 0x800,
  (Bits, vhca_id, 0x30, 16)
  (Bits, log_max_srq_sz, 0x80, 8)
  (Bits, log_max_qp_sz, 0x88, 8)
  (Bits, log_max_qp, 0x9b, 5)
  (Bits, log_max_srq, 0xab, 5)
  (Bits, max_sgl_for_optimized_performance, 0xc0, 8)
  (Bits, log_max_cq_sz, 0xc8, 8)
  (Bits, relaxed_ordering_write_umr, 0xd0, 1)
  (Bits, relaxed_ordering_read_umr, 0xd1, 1)
  (Bits, log_max_cq, 0xdb, 5)
  (Bits, log_max_eq_sz, 0xe0, 8)
  (Bits, relaxed_ordering_write, 0xe8, 1)
  (Bits, relaxed_ordering_read, 0xe9, 1)
  (Bits, log_max_mkey, 0xea, 6)
  (Bits, dump_fill_mkey, 0xf8, 1)
  (Bits, fast_teardown, 0xfb, 1)
  (Bits, log_max_eq, 0xfc, 4)
  (Bits, max_indirection, 0x100, 8)
  (Bits, log_max_mrw_sz, 0x109, 7)
  (Bits, force_teardown, 0x110, 1)
  (Bits, log_max_bsf_list_size, 0x112, 6)
  (Bits, umr_extended_translation_offset, 0x118, 1)
  (Bits, null_mkey, 0x119, 1)
  (Bits, log_max_klm_list_size, 0x11a, 6)
  (Bits, log_max_ra_req_qp, 0x14a, 6)
  (Bits, log_max_ra_res_qp, 0x15a, 6)
  (Bits, end_pad, 0x160, 1)
  (Bits, cc_query_allowed, 0x161, 1)
  (Bits, cache_line_128byte, 0x164, 1)
  (Bits, rts2rts_qp_counters_set_id, 0x169, 1)
  (Bits, qcam_reg, 0x16f, 1)
  (Bits, gid_table_size, 0x170, 16)
  (Bits, out_of_seq_cnt, 0x180, 1)
  (Bits, vport_counters, 0x181, 1)
  (Bits, retransmission_q_counters, 0x182, 1)
  (Bits, max_qp_cnt, 0x186, 10)
  (Bits, pkey_table_size, 0x190, 16)
  (Bits, vport_group_manager, 0x1a0, 1)
  (Bits, ib_virt, 0x1a2, 1)
  (Bits, nic_flow_table, 0x1a6, 1)
  (Bits, eswitch_manager, 0x1a7, 1)
  (Bits, pcam_reg, 0x1aa, 1)
  (Bits, local_ca_ack_delay, 0x1ab, 5)
  (Bits, enhanced_error_q_counters, 0x1b1, 1)
  (Bits, port_type, 0x1b6, 2)
  (Bits, num_ports, 0x1b8, 8)
  (Bits, log_max_msg, 0x1c3, 5)
  (Bits, max_tc, 0x1cc, 4)
  (Bits, stat_rate_support, 0x1e0, 16)
  (Bits, cqe_version, 0x1fc, 4)
  (Bits, compact_address_vector, 0x200, 1)
  (Bits, umr_modify_entity_size_disabled, 0x207, 1)
  (Bits, umr_modify_atomic_disabled, 0x208, 1)
  (Bits, umr_indirect_mkey_disabled, 0x209, 1)
  (Bits, umr_fence, 0x20a, 2)
  (Bits, cmdif_checksum, 0x210, 2)
  (Bits, wq_signature, 0x214, 1)
  (Bits, sctr_data_cqe, 0x215, 1)
  (Bits, qos, 0x21b, 1)
  (Bits, eth_net_offloads, 0x21c, 1)
  (Bits, roce, 0x21d, 1)
  (Bits, atomic, 0x21e, 1)
  (Bits, cq_resize, 0x221, 1)
  (Bits, cq_moderation, 0x222, 1)
  (Bits, pg, 0x227, 1)
  (Bits, block_lb_mc, 0x228, 1)
  (Bits, umr_ptr_rlky, 0x230, 1)
  (Bits, imaicl, 0x231, 1)
  (Bits, qkv, 0x236, 1)
  (Bits, pkv, 0x237, 1)
  (Bits, set_deth_sqpn, 0x238, 1)
  (Bits, xrc, 0x23c, 1)
  (Bits, ud, 0x23d, 1)
  (Bits, uc, 0x23e, 1)
  (Bits, rc, 0x23f, 1)
  (Bits, uar_4k, 0x240, 1)
  (Bits, uar_sz, 0x24a, 6)
  (Bits, umem_uid_0, 0x252, 1)
  (Bits, log_pg_sz, 0x258, 8)
  (Bits, bf, 0x260, 1)
  (Bits, driver_version, 0x261, 1)
  (Bits, pad_tx_eth_packet, 0x262, 1)
  (Bits, log_bf_reg_size, 0x26b, 5)
  (Bits, max_wqe_sz_sq, 0x290, 16)
  (Bits, max_wqe_sz_rq, 0x2b0, 16)
  (Bits, max_qp_mcg, 0x2e7, 25)
  (Bits, log_max_mcg, 0x318, 8)
  (Bits, log_max_transport_domain, 0x323, 5)
  (Bits, log_max_pd, 0x32b, 5)
  (Bits, log_max_xrcd, 0x33b, 5)
  (Bits, log_max_rq, 0x363, 5)
  (Bits, log_max_sq, 0x36b, 5)
  (Bits, log_max_tir, 0x373, 5)
  (Bits, log_max_tis, 0x37b, 5)
  (Bits, basic_cyclic_rcv_wqe, 0x380, 1)
  (Bits, log_max_rmp, 0x383, 5)
  (Bits, log_max_rqt, 0x38b, 5)
  (Bits, log_max_rqt_size, 0x393, 5)
  (Bits, log_max_tis_per_sq, 0x39b, 5)
  (Bits, roce_rw_supported, 0x3a1, 1)
  (Bits, mkc_order_write_after_write_ro_only, 0x3a9, 1)
  (Bits, log_max_wq_sz, 0x3db, 5)
  (Bits, log_max_vlan_list, 0x3eb, 5)
  (Bits, log_max_current_mc_list, 0x3f3, 5)
  (Bits, log_max_current_uc_list, 0x3fb, 5)
  (Bits, sq_ts_format, 0x440, 2)
  (Bits, rq_ts_format, 0x442, 2)
  (Bits, log_uar_page_sz, 0x490, 16)
  (Bits, device_frequency_mhz, 0x4c0, 32)
  (Bits, device_frequency_khz, 0x4e0, 32)
  (Bits, num_of_uars_per_page, 0x520, 32)
  (Bits, tag_matching, 0x5f0, 1)
  (Bits, rndv_offload_rc, 0x5f1, 1)
  (Bits, log_tag_matching_list_sz, 0x5f3, 5)
  (Bits, log_max_xrq, 0x5fb, 5)
  (Bits, num_vhca_ports, 0x610, 8)
  (Bits, sw_owner_id, 0x61e, 1));

// Bits of RoceCap's roce_version and l3_type.
inline constexpr uint32_t roce_version_2_cap = 1 << 2;
inline constexpr uint32_t roce_l3_type_ipv4_cap = 1 << 1;
inline constexpr uint32_t roce_l3_type_ipv6_cap = 1 << 2;

RDMADEV_LAYOUT(RoceCap, 0x800,
  (Bits, sw_r_roce_src_udp_port, 0x4, 1)
  (Bits, fl_rc_qp_when_roce_disabled, 0x5, 1)
  (Bits, fl_rc_qp_when_roce_enabled, 0x6, 1)
  (Bits, qp_ts_format, 0x1e, 2)
  (Bits, l3_type, 0x8c, 4)
  (Bits, roce_version, 0x98, 8)
  (Bits, r_roce_dest_udp_port, 0xb0, 16)
  (Bits, r_roce_max_src_udp_port, 0xc0, 16)
  (Bits, r_roce_min_src_udp_port, 0xd0, 16)
  (Bits, roce_address_table_size, 0xf0, 16));

// Bits of AtomicCaps' atomic_operations and atomic_size_qp.
inline constexpr uint32_t atomic_ops_cmp_swap = 1 << 0;
inline constexpr uint32_t atomic_ops_fetch_add = 1 << 1;
inline constexpr uint32_t atomic_size_qp_8bytes = 1 << 3;

// The byte order in which a requester stores the value that an 8-byte atomic returns.
RDMADEV_NAMED_ENUM(AtomicReqMode, uint8_t,
  (be, 0)
  (host_endianness, 1));

RDMADEV_LAYOUT(AtomicCaps, 0x800,
  (Bits, atomic_req_8B_endianness_mode, 0x40, 2)
  (Bits, supported_atomic_req_8B_endianness_mode_1, 0x46, 1)
  (Bits, atomic_operations, 0x90, 16)
  (Bits, atomic_size_qp, 0xb0, 16));

RDMADEV_LAYOUT(QueryHcaCapIn, 0x80,
  (Bits, op_mod, 0x30, 16)
  (Bits, other_function, 0x40, 1)
  (Bits, function_id, 0x50, 16));

// The op_mod says which of the parts holds.
RDMADEV_LAYOUT(QueryHcaCapOut, 0x8080,
  (Bytes, capability, 0x80, 32768)
  (Part<CmdHcaCap>, cmd_hca_cap, 0x80)
  (Part<RoceCap>, roce_cap, 0x80)
  (Part<AtomicCaps>, atomic_caps, 0x80));

RDMADEV_LAYOUT(SetHcaCapIn, 0x8080,
  (Bits, op_mod, 0x30, 16)
  (Bits, other_function, 0x40, 1)
  (Bytes, capability, 0x80, 32768)
  (Part<CmdHcaCap>, cmd_hca_cap, 0x80)
  (Part<RoceCap>, roce_cap, 0x80)
  (Part<AtomicCaps>, atomic_caps, 0x80));

}  // namespace rdmadev::mlx5::hw
