// What the firmware says of itself, and how it is set up.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::mlx4::hw {

inline constexpr uint32_t command_interface_revision = 3;

// fw_pages counts 4 KiB, and err_size 32-bit words. A BAR's number is twice the field's value. The
// error buffer holds zeros until the firmware has crashed.
RDMADEV_LAYOUT(QueryFwOut, 0x100 * 8,
  (Bits, fw_pages, 0x00 * 8, 16)
  (Bits, fw_rev_major, 0x02 * 8, 16)
  (Bits, fw_rev_subminor, 0x04 * 8, 16)
  (Bits, fw_rev_minor, 0x06 * 8, 16)
  (Bits, cmd_if_rev, 0x0a * 8, 16)
  (Bits, log_max_cmd, 0x0f * 8, 8)
  (Bits64, clr_int_base, 0x20 * 8)
  (Bits, clr_int_bar, 0x28 * 8, 2)
  (Bits64, err_start, 0x30 * 8)
  (Bits, err_size, 0x38 * 8, 32)
  (Bits, err_bar, 0x3c * 8, 2));

// Each 32-bit word of the board's ID has its characters in reverse.
RDMADEV_LAYOUT(QueryAdapterOut, 0x100 * 8,
  (Bits, inta_pin, 0x10 * 8, 8)
  (Bytes, board_id, 0xf0 * 8, 128));

// MOD_STAT_CFG. With pg_sz_m set, pages of 4 KiB << pg_sz are the smallest.
RDMADEV_LAYOUT(ModStatCfgIn, 0x100 * 8,
  (Bits, pg_sz_m, 0x02 * 8, 8)
  (Bits, pg_sz, 0x03 * 8, 8));

// The same with this op-modifier, and the port in bits 8 and up of the input modifier.
inline constexpr uint8_t mod_stat_cfg_query = 2;
RDMADEV_LAYOUT(ModStatCfgOut, 0x100 * 8,
  (Bits, guid_h, 0x14 * 8, 32)
  (Bits, guid_l, 0x1c * 8, 32));

// The bits of QueryDevCapOut::flags.
namespace dev_cap {
inline constexpr uint64_t rc = uint64_t{1} << 0;
inline constexpr uint64_t uc = uint64_t{1} << 1;
inline constexpr uint64_t ud = uint64_t{1} << 2;
inline constexpr uint64_t xrc = uint64_t{1} << 3;
inline constexpr uint64_t srq = uint64_t{1} << 6;
inline constexpr uint64_t ipoib_csum = uint64_t{1} << 7;
inline constexpr uint64_t bad_pkey_cntr = uint64_t{1} << 8;
inline constexpr uint64_t bad_qkey_cntr = uint64_t{1} << 9;
inline constexpr uint64_t dpdp = uint64_t{1} << 12;  // the two ports may differ in type
inline constexpr uint64_t lso = uint64_t{1} << 15;
inline constexpr uint64_t mem_window = uint64_t{1} << 16;
inline constexpr uint64_t atomic = uint64_t{1} << 18;
inline constexpr uint64_t ud_av_port = uint64_t{1} << 20;
inline constexpr uint64_t iboe = uint64_t{1} << 30;
inline constexpr uint64_t uc_loopback = uint64_t{1} << 32;
inline constexpr uint64_t udp_rss = uint64_t{1} << 40;
inline constexpr uint64_t vep_uc_steer = uint64_t{1} << 41;
inline constexpr uint64_t vep_mc_steer = uint64_t{1} << 42;
inline constexpr uint64_t counters = uint64_t{1} << 48;
inline constexpr uint64_t sense_support = uint64_t{1} << 55;
inline constexpr uint64_t eqe_64b = uint64_t{1} << 61;
inline constexpr uint64_t cqe_64b = uint64_t{1} << 62;
}  // namespace dev_cap

// The bits of QueryDevCapOut::bmme_flags.
namespace bmme {
inline constexpr uint32_t win_type_2b = 1U << 1;
inline constexpr uint32_t local_inv = 1U << 6;
inline constexpr uint32_t remote_inv = 1U << 7;
inline constexpr uint32_t type_2_win = 1U << 9;
inline constexpr uint32_t reserved_lkey = 1U << 10;
inline constexpr uint32_t fast_reg_wr = 1U << 11;
inline constexpr uint32_t roce_v1_v2 = 1U << 19;
inline constexpr uint32_t config_dev = 1U << 29;
}  // namespace bmme

// The firmware keeps the first, reserved entries of each table. So too the EQs whose doorbells lie
// on reserved UARs, unless num_sys_eq is set. log_uar_sz is relative to 1 MiB.
RDMADEV_LAYOUT(QueryDevCapOut, 0x100 * 8,
  (Bits, log_max_srq_sz, 0x10 * 8, 8)
  (Bits, log_max_qp_sz, 0x11 * 8, 8)
  (Bits, log_rsvd_qp, 0x12 * 8 + 4, 4)
  (Bits, log_max_qp, 0x13 * 8 + 3, 5)
  (Bits, log_rsvd_srq, 0x14 * 8, 4)
  (Bits, log_max_srq, 0x15 * 8 + 3, 5)
  (Bits, log_max_cq_sz, 0x19 * 8, 8)
  (Bits, log_rsvd_cq, 0x1a * 8 + 4, 4)
  (Bits, log_max_cq, 0x1b * 8 + 3, 5)
  (Bits, log_max_mpt, 0x1d * 8 + 2, 6)
  (Bits, log_rsvd_eq, 0x1e * 8 + 4, 4)
  (Bits, log_max_eq, 0x1f * 8 + 4, 4)
  (Bits, log_rsvd_mtt, 0x20 * 8, 4)
  (Bits, log_max_mrw_sz, 0x21 * 8, 8)
  (Bits, log_rsvd_mrw, 0x22 * 8 + 4, 4)
  (Bits, num_sys_eq, 0x26 * 8 + 4, 12)
  (Bits, log_max_req_qp, 0x29 * 8 + 2, 6)
  (Bits, log_max_res_qp, 0x2b * 8 + 2, 6)
  (Bits, log_max_gso, 0x2d * 8 + 3, 5)
  (Bits, rss_xor, 0x2e * 8 + 2, 1)
  (Bits, rss_top, 0x2e * 8 + 3, 1)
  (Bits, log_max_rss_tbl_sz, 0x2e * 8 + 4, 4)
  (Bits, log_max_rdma, 0x2f * 8 + 2, 6)
  (Bits, ack_delay, 0x35 * 8 + 3, 5)
  (Bits, num_ports, 0x37 * 8 + 4, 4)
  (Bits, log_max_msg_sz, 0x38 * 8 + 3, 5)
  (Bits, rate_support, 0x3c * 8, 16)
  (Bits64, flags, 0x40 * 8)
  (Bits, rsvd_uar, 0x48 * 8, 4)
  (Bits, log_uar_sz, 0x49 * 8 + 2, 6)
  (Bits, log_page_sz, 0x4b * 8, 8)
  (Bits, bf, 0x4c * 8, 1)
  (Bits, log_bf_reg_sz, 0x4d * 8 + 3, 5)
  (Bits, log_max_bf_regs_per_page, 0x4e * 8 + 2, 6)
  (Bits, max_sg_sq, 0x51 * 8, 8)
  (Bits, max_desc_sz_sq, 0x52 * 8, 16)
  (Bits, max_sg_rq, 0x55 * 8, 8)
  (Bits, max_desc_sz_rq, 0x56 * 8, 16)
  (Bits, log_max_qp_mcg, 0x61 * 8, 8)
  (Bits, rsvd_mcg, 0x62 * 8 + 4, 4)
  (Bits, log_max_mcg, 0x63 * 8, 8)
  (Bits, rsvd_pd, 0x64 * 8, 4)
  (Bits, log_max_pd, 0x65 * 8 + 2, 6)
  (Bits, rsvd_xrc, 0x66 * 8, 4)
  (Bits, log_max_xrc, 0x67 * 8 + 3, 5)
  (Bits, max_counters, 0x68 * 8, 32)
  (Bits, sw_cq_init, 0x71 * 8, 1)
  (Bits, rdmarc_entry_sz, 0x80 * 8, 16)
  (Bits, qpc_entry_sz, 0x82 * 8, 16)
  (Bits, aux_entry_sz, 0x84 * 8, 16)
  (Bits, altc_entry_sz, 0x86 * 8, 16)
  (Bits, eqc_entry_sz, 0x88 * 8, 16)
  (Bits, cqc_entry_sz, 0x8a * 8, 16)
  (Bits, srq_entry_sz, 0x8c * 8, 16)
  (Bits, c_mpt_entry_sz, 0x8e * 8, 16)
  (Bits, mtt_entry_sz, 0x90 * 8, 16)
  (Bits, d_mpt_entry_sz, 0x92 * 8, 16)
  (Bits, bmme_flags, 0x94 * 8, 32)
  (Bits, rsvd_lkey, 0x98 * 8, 32)
  (Bits64, max_icm_sz, 0xa0 * 8));

// With num_sys_eq, the functions share the EQs. INIT_HCA then takes this as their log count, and
// afterwards QUERY_FUNC says which are this function's.
inline constexpr uint32_t log_eqs_by_system = 0x1f;
RDMADEV_LAYOUT(QueryFuncOut, 0x10 * 8,
  (Bits, rsvd_eqs, 0x04 * 8, 16)
  (Bits, max_eq, 0x06 * 8, 16)
  (Bits, rsvd_uars, 0x0b * 8 + 4, 4));

inline constexpr uint32_t init_hca_version = 2;

// A table's place in ICM, aligned to its size. The base's low byte holds the logarithm of its
// count: for RDMARC, of the entries for each QP.
RDMADEV_LAYOUT(IcmTableSpec, 0x8 * 8,
  (Bits, base_h, 0x0 * 8, 32)
  (Bits, base_l, 0x4 * 8, 24)
  (Bits, log_count, 0x7 * 8 + 3, 5));

// The input of INIT_HCA, and the output of QUERY_HCA. log_cacheline_sz is relative to 16 bytes, and
// uar_page_sz to 4 KiB. dmfs asks for steering rules that the firmware manages.
RDMADEV_LAYOUT(InitHca, 0x200 * 8,
  (Bits, version, 0x00 * 8, 8)
  (Bits, core_clock, 0x0c * 8, 16)
  (Bits, log_cacheline_sz, 0x0e * 8, 3)
  (Bits, cacheline_sz_valid, 0x0e * 8 + 3, 1)
  (Bits, rss_ip_frags, 0x16 * 8 + 2, 1)
  (Bits, dmfs, 0x17 * 8 + 1, 1)
  (Bits, counters, 0x17 * 8 + 3, 1)
  (Bits, ipoib_csum, 0x17 * 8 + 4, 1)
  (Bits, qos, 0x17 * 8 + 5, 1)
  (Bits, big_endian_host, 0x17 * 8 + 6, 1)
  (Bits, check_ud_av_port, 0x17 * 8 + 7, 1)
  (Part<IcmTableSpec>, qpc, 0x30 * 8)
  (Part<IcmTableSpec>, srqc, 0x48 * 8)
  (Part<IcmTableSpec>, cqc, 0x50 * 8)
  (Bits, cqe_64b, 0x58 * 8 + 1, 1)
  (Bits, eqe_64b, 0x58 * 8 + 2, 1)
  (Bits64, altc_base, 0x60 * 8)
  (Bits64, auxc_base, 0x70 * 8)
  (Part<IcmTableSpec>, eqc, 0x80 * 8)
  (Bits, num_sys_eqs, 0x8a * 8 + 4, 12)
  (Part<IcmTableSpec>, rdmarc, 0x90 * 8)
  (Bits64, mc_base, 0xc0 * 8)
  (Bits, log_mc_entry_sz, 0xd3 * 8, 8)
  (Bits, log_mc_hash_sz, 0xd7 * 8, 8)
  (Bits, uc_steering, 0xd8 * 8 + 4, 1)
  (Bits, log_mc_table_sz, 0xdb * 8, 8)
  (Bits64, dmpt_base, 0xf0 * 8)
  (Bits, mw_enabled, 0xf8 * 8, 1)
  (Bits, log_mpt_sz, 0xfb * 8, 8)
  (Bits64, mtt_base, 0x100 * 8)
  (Bits64, cmpt_base, 0x108 * 8)
  (Bits, log_uar_sz, 0x12a * 8, 8)
  (Bits, uar_page_sz, 0x12b * 8, 8));

// CONFIG_DEV sets with op-modifier 0, and reads with this one.
inline constexpr uint8_t config_dev_get = 1;
RDMADEV_LAYOUT(ConfigDev, 0x84 * 8,
  (Bits, update_roce_v2_udp_dport, 0x03 * 8 + 4, 1)
  (Bits, roce_v2_udp_dport, 0x16 * 8, 16)
  (Bits, rx_checksum_val, 0x83 * 8, 8));

}  // namespace rdmadev::mlx4::hw
