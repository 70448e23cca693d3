// Queue pairs and XRC domains: the contexts and their commands.
#pragma once

#include <cstdint>

#include "lib/base/layout.hpp"

namespace rdmadev::mlx5::hw {

RDMADEV_NAMED_ENUM(QpState, uint8_t,
  (rst, 0) (init, 1) (rtr, 2) (rts, 3) (sqer, 4) (sqd, 5) (err, 6) (sq_draining, 7));

RDMADEV_NAMED_ENUM(ServiceType, uint8_t,
  (rc, 0) (uc, 1) (ud, 2) (xrc, 3) (qp0, 7) (qp1, 8) (reg_umr, 0xc));

RDMADEV_NAMED_ENUM(PathMigrationState, uint8_t, (armed, 0) (rearm, 1) (migrated, 3));

// `shared` takes its WQEs from srqn_rmpn_xrqn, or from the SRQ that an XRC packet names.
RDMADEV_NAMED_ENUM(RqType, uint8_t, (regular, 0) (shared, 1) (zero_size, 3));

RDMADEV_NAMED_ENUM(QpMtu, uint8_t,
  (bytes_256, 1) (bytes_512, 2) (bytes_1k, 3) (bytes_2k, 4) (bytes_4k, 5));

RDMADEV_NAMED_ENUM(AtomicMode, uint8_t, (none, 0) (ib_spec, 1) (only_8b, 2) (up_to_8b, 3));

// Lets the device put short payloads in the CQE: Qpc::cs_req and Qpc::cs_res.
RDMADEV_NAMED_ENUM(RequesterScatter, uint8_t, (disable, 0) (up_to_32b, 0x11) (up_to_64b, 0x22));
RDMADEV_NAMED_ENUM(ResponderScatter, uint8_t, (disable, 0) (up_to_32b, 1) (up_to_64b, 2));

// In Qpc::offload_type: the device finishes the rendezvous of a matched tag.
inline constexpr uint32_t qp_offload_rendezvous = 1;

// In Qpc::user_index and its kin: software has none.
inline constexpr uint32_t no_user_index = 0xffffff;

// Bits of opt_param_mask: the optional fields that a transition is to take.
namespace optpar {
inline constexpr uint32_t alt_addr_path = 1U << 0;
inline constexpr uint32_t rre = 1U << 1;
inline constexpr uint32_t rae = 1U << 2;
inline constexpr uint32_t rwe = 1U << 3;
inline constexpr uint32_t pkey_index = 1U << 4;
inline constexpr uint32_t q_key = 1U << 5;
inline constexpr uint32_t rnr_timeout = 1U << 6;
inline constexpr uint32_t pm_state = 1U << 10;
inline constexpr uint32_t retry_count = 1U << 12;
inline constexpr uint32_t rnr_retry = 1U << 13;
inline constexpr uint32_t ack_timeout = 1U << 14;
inline constexpr uint32_t pri_port = 1U << 16;
inline constexpr uint32_t srqn = 1U << 18;
inline constexpr uint32_t cqn_rcv = 1U << 19;
inline constexpr uint32_t counter_set_id = 1U << 25;
}  // namespace optpar

RDMADEV_LAYOUT(Ads, 0x160,
  (Bits, fl, 0x0, 1)
  (Bits, free_ar, 0x1, 1)
  (Bits, pkey_index, 0x10, 16)
  (Bits, grh, 0x28, 1)
  (Bits, mlid, 0x29, 7)
  (Bits, rlid, 0x30, 16)
  (Bits, ack_timeout, 0x40, 5)
  (Bits, src_addr_index, 0x48, 8)
  (Bits, stat_rate, 0x54, 4)
  (Bits, hop_limit, 0x58, 8)
  (Bits, tclass, 0x64, 8)
  (Bits, flow_label, 0x6c, 20)
  (Bytes, rgid_rip, 0x80, 128)
  (Bits, f_dscp, 0x104, 1)
  (Bits, f_ecn, 0x105, 1)
  (Bits, f_eth_prio, 0x107, 1)
  (Bits, ecn, 0x108, 2)
  (Bits, dscp, 0x10a, 6)
  (Bits, udp_sport, 0x110, 16)
  (Bits, dei_cfi, 0x120, 1)
  (Bits, eth_prio, 0x121, 3)
  (Bits, sl, 0x124, 4)
  (Bits, vhca_port_num, 0x128, 8)
  (Bits, rmac_47_32, 0x130, 16)
  (Bits, rmac_31_0, 0x140, 32));

// The buffer holds the receive queue, then the send queue. A receive WQE has 16 << log_rq_stride
// bytes, a page 4096 << log_page_size, and page_offset counts 64ths of a page.
RDMADEV_LAYOUT(Qpc, 0x740,
  (Bits, state, 0x0, 4)
  (Bits, lag_tx_port_affinity, 0x4, 4)
  (Bits, st, 0x8, 8)
  (Bits, pm_state, 0x13, 2)
  (Bits, req_e2e_credit_mode, 0x16, 2)
  (Bits, offload_type, 0x18, 4)
  (Bits, end_padding_mode, 0x1c, 2)
  (Bits, wq_signature, 0x20, 1)
  (Bits, block_lb_mc, 0x21, 1)
  (Bits, atomic_like_write_en, 0x22, 1)
  (Bits, latency_sensitive, 0x23, 1)
  (Bits, pd, 0x28, 24)
  (Bits, mtu, 0x40, 3)
  (Bits, log_msg_max, 0x43, 5)
  (Bits, log_rq_size, 0x49, 4)
  (Bits, log_rq_stride, 0x4d, 3)
  (Bits, no_sq, 0x50, 1)
  (Bits, log_sq_size, 0x51, 4)
  (Bits, ts_format, 0x58, 2)
  (Bits, rlky, 0x5b, 1)
  (Bits, ulp_stateless_offload_mode, 0x5c, 4)
  (Bits, counter_set_id, 0x60, 8)
  (Bits, uar_page, 0x68, 24)
  (Bits, user_index, 0x88, 24)
  (Bits, log_page_size, 0xa3, 5)
  (Bits, remote_qpn, 0xa8, 24)
  (Part<Ads>, primary_address_path, 0xc0)
  (Part<Ads>, secondary_address_path, 0x220)
  (Bits, log_ack_req_freq, 0x380, 4)
  (Bits, log_sra_max, 0x388, 3)
  (Bits, retry_count, 0x38d, 3)
  (Bits, rnr_retry, 0x390, 3)
  (Bits, fre, 0x394, 1)
  (Bits, cur_rnr_retry, 0x395, 3)
  (Bits, cur_retry_count, 0x398, 3)
  (Bits, next_send_psn, 0x3c8, 24)
  (Bits, cqn_snd, 0x3e8, 24)
  (Bits, deth_sqpn, 0x408, 24)
  (Bits, last_acked_psn, 0x448, 24)
  (Bits, ssn, 0x468, 24)
  (Bits, log_rra_max, 0x488, 3)
  (Bits, atomic_mode, 0x48c, 4)
  (Bits, rre, 0x490, 1)
  (Bits, rwe, 0x491, 1)
  (Bits, rae, 0x492, 1)
  (Bits, page_offset, 0x494, 6)
  (Bits, min_rnr_nak, 0x4a3, 5)
  (Bits, next_rcv_psn, 0x4a8, 24)
  (Bits, xrcd, 0x4c8, 24)
  (Bits, cqn_rcv, 0x4e8, 24)
  (Bits64, dbr_addr, 0x500)
  (Bits, q_key, 0x540, 32)
  (Bits, rq_type, 0x565, 3)
  (Bits, srqn_rmpn_xrqn, 0x568, 24)
  (Bits, rmsn, 0x588, 24)
  (Bits, hw_sq_wqebb_counter, 0x5a0, 16)
  (Bits, sw_sq_wqebb_counter, 0x5b0, 16)
  (Bits, hw_rq_counter, 0x5c0, 32)
  (Bits, sw_rq_counter, 0x5e0, 32)
  (Bits, cs_req, 0x630, 8)
  (Bits, cs_res, 0x638, 8));

RDMADEV_LAYOUT(CreateQpIn, 0x880,
  (Bits, input_qpn, 0x48, 24)
  (Bits, opt_param_mask, 0x80, 32)
  (Part<Qpc>, qpc, 0xc0)
  (Bits64, pas, 0x880));
RDMADEV_LAYOUT(CreateQpOut, 0x80,
  (Bits, qpn, 0x48, 24));

RDMADEV_LAYOUT(DestroyQpIn, 0x80,
  (Bits, qpn, 0x48, 24));

RDMADEV_LAYOUT(QueryQpIn, 0x80,
  (Bits, qpn, 0x48, 24));
RDMADEV_LAYOUT(QueryQpOut, 0x880,
  (Bits, opt_param_mask, 0x80, 32)
  (Part<Qpc>, qpc, 0xc0));

// Every transition that carries a context has this one layout.
RDMADEV_LAYOUT(Rst2initQpIn, 0x880,
  (Bits, qpn, 0x48, 24)
  (Bits, opt_param_mask, 0x80, 32)
  (Part<Qpc>, qpc, 0xc0));
using ModifyQpIn = Rst2initQpIn;

// So do 2ERR and 2RST, which carry none.
RDMADEV_LAYOUT(Qp2errIn, 0x80,
  (Bits, qpn, 0x48, 24));
using Qp2rstIn = Qp2errIn;

RDMADEV_LAYOUT(AllocXrcdOut, 0x80,
  (Bits, xrcd, 0x48, 24));
RDMADEV_LAYOUT(DeallocXrcdIn, 0x80,
  (Bits, xrcd, 0x48, 24));

}  // namespace rdmadev::mlx5::hw
