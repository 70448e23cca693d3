// The context of a queue pair, and the mailbox of its transitions.
#pragma once

#include <cstdint>

#include "lib/base/layout.hpp"

namespace rdmadev::mlx4::hw {

RDMADEV_NAMED_ENUM(QpState, uint8_t,
  (rst, 0) (init, 1) (rtr, 2) (rts, 3) (sqer, 4) (sqd, 5) (err, 6) (sq_draining, 7));

// On `mlx`, software builds the headers: QP0, QP1 and raw Ethernet.
RDMADEV_NAMED_ENUM(QpService, uint8_t, (rc, 0) (uc, 1) (ud, 3) (xrc, 6) (mlx, 7));

RDMADEV_NAMED_ENUM(PathMigration, uint8_t, (armed, 0) (rearm, 1) (migrated, 3));
RDMADEV_NAMED_ENUM(RoceMode, uint8_t, (v1, 0) (v2, 2));
RDMADEV_NAMED_ENUM(PathLinkType, uint8_t, (ib, 0) (eth, 1));

// Bits of ModifyQpIn::optpar: what a transition takes beyond its required fields.
RDMADEV_NAMED_ENUM(QpOptionalParameter, uint32_t,
  (alt_addr_path, 1U << 0) (rre, 1U << 1) (rae, 1U << 2) (rwe, 1U << 3) (pkey_index, 1U << 4)
  (q_key, 1U << 5) (rnr_timeout, 1U << 6) (primary_addr_path, 1U << 7) (sra_max, 1U << 8)
  (rra_max, 1U << 9) (pm_state, 1U << 10) (retry_count, 1U << 12) (rnr_retry, 1U << 13)
  (ack_timeout, 1U << 14) (sched_queue, 1U << 16) (counter_index, 1U << 20)
  (vlan_stripping, 1U << 21));

// mlid is the path bits on InfiniBand, and on Ethernet the source MAC's index in the port's table.
RDMADEV_LAYOUT(QpPath, 0x160,
  (Bits, fl, 0x0, 8)
  (Bits, vlan_control, 0x8, 8)
  (Bits, disable_pkey_check, 0x10, 8)
  (Bits, pkey_index, 0x18, 8)
  (Bits, counter_index, 0x20, 8)
  (Bits, grh, 0x28, 1)
  (Bits, mlid, 0x29, 7)
  (Bits, rlid, 0x30, 16)
  (Bits, ack_timeout, 0x40, 5)
  (Bits, link_type, 0x45, 3)
  (Bits, mgid_index, 0x48, 8)
  (Bits, static_rate, 0x50, 8)
  (Bits, hop_limit, 0x58, 8)
  (Bits, tclass, 0x64, 8)
  (Bits, flow_label, 0x6c, 20)
  (Bytes, rgid, 0x80, 128)
  (Bits, sched_queue, 0x100, 8)
  (Bits, vlan_index, 0x108, 8)
  (Bits, feup, 0x110, 8)
  (Bits, fvl_rx, 0x118, 8)
  (Bytes, dmac, 0x130, 48));

// Parts of QpPath::sched_queue.
inline constexpr uint8_t sched_default = 0x83;
inline constexpr uint8_t sched_qp0 = 0x3f;
inline constexpr unsigned sched_port_shift = 6;  // one bit: the port's number less 1
inline constexpr unsigned sched_ib_sl_shift = 2;
inline constexpr unsigned sched_priority_shift = 3;

// QpPath::counter_index on a card whose counters are off.
inline constexpr uint8_t no_counter = 0xff;

// Bits of QpPath::fl and of QpPath::feup.
inline constexpr uint8_t path_cvlan = 1U << 6;
inline constexpr uint8_t feup_keep_source_mac = 1U << 7;
inline constexpr uint8_t feup_force_priority = 1U << 6;
inline constexpr uint8_t feup_force_vlan = 1U << 3;

// Strides count from 16 bytes, and the queue with the larger stride comes first in the buffer. The
// receive doorbell record is one word, whose low half counts WQEs.
RDMADEV_LAYOUT(QpContext, 0x7c0,
  (Bits, state, 0x0, 4)
  (Bits, st, 0x8, 8)
  (Bits, rss, 0x12, 1)
  (Bits, pm_state, 0x13, 2)
  (Bits, pd, 0x28, 24)
  (Bits, mtu, 0x40, 3)
  (Bits, msg_max, 0x43, 5)
  (Bits, log_rq_size, 0x49, 4)
  (Bits, log_rq_stride, 0x4d, 3)
  (Bits, sq_no_prefetch, 0x50, 1)
  (Bits, log_sq_size, 0x51, 4)
  (Bits, log_sq_stride, 0x55, 3)
  (Bits, roce_mode, 0x58, 2)
  (Bits, rlkey, 0x5b, 1)
  (Bits, usr_page, 0x68, 24)
  (Bits, local_qpn, 0x88, 24)
  (Bits, remote_qpn, 0xa8, 24)
  (Part<QpPath>, pri_path, 0xc0)
  (Part<QpPath>, alt_path, 0x220)
  (Bits, ack_req_freq, 0x380, 4)
  (Bits, log_sra_max, 0x388, 3)
  (Bits, retry_count, 0x38d, 3)
  (Bits, rnr_retry, 0x390, 3)
  (Bits, fre, 0x394, 1)
  (Bits, next_send_psn, 0x3c8, 24)
  (Bits, cqn_send, 0x3e8, 24)
  (Bits, roce_entropy, 0x400, 16)
  (Bits, last_acked_psn, 0x448, 24)
  (Bits, ssn, 0x468, 24)
  (Bits, log_rra_max, 0x488, 3)
  (Bits, rre, 0x490, 1)
  (Bits, rwe, 0x491, 1)
  (Bits, rae, 0x492, 1)
  (Bits, page_offset, 0x494, 6)
  (Bits, ric, 0x49b, 1)
  (Bits, fpp, 0x49c, 1)
  (Bits, min_rnr_nak, 0x4a3, 5)
  (Bits, next_recv_psn, 0x4a8, 24)
  (Bits, xrcd, 0x4d0, 16)
  (Bits, cqn_recv, 0x4e8, 24)
  (Bits64, db_rec_addr, 0x500)
  (Bits, qkey, 0x540, 32)
  (Bits, tunnel_mode, 0x561, 3)
  (Bits, srq_en, 0x567, 1)
  (Bits, srqn, 0x568, 24)
  (Bits, msn, 0x588, 24)
  (Bits, rq_wqe_counter, 0x5a0, 16)
  (Bits, sq_wqe_counter, 0x5b0, 16)
  (Bits, rate_limit_params, 0x5e0, 16)
  (Bits, qos_vport, 0x5f8, 8)
  (Bits, param3, 0x600, 32)
  (Bits, nummmcpeers_basemkey, 0x620, 32)
  (Bits, log_page_size, 0x642, 6)
  (Bits, mtt_base_addr_h, 0x658, 8)
  (Bits, mtt_base_addr_l, 0x660, 32));

// The UDP source port of RoCE v2, which is the same in both directions.
constexpr uint16_t roce_entropy(uint32_t qpn, uint32_t remote_qpn) {
  const uint32_t both = qpn == remote_qpn ? qpn : qpn ^ remote_qpn;
  return 0xc000 | ((both & 0xffff) ^ both >> 16);
}

// Bits of QpContext::param3.
inline constexpr uint32_t qp_keep_vlan = 1U << 30;

// QpContext::mtu is 1 for 256 bytes up to 5 for 4096, or this on a raw Ethernet QP.
inline constexpr uint32_t qp_mtu_raw_ethernet = 7;

// The input of every transition but 2RST_QP, and QUERY_QP's output.
RDMADEV_LAYOUT(ModifyQpIn, 0x800,
  (Bits, optpar, 0x0, 32)
  (Part<QpContext>, context, 0x40));

// In RTS2SQD_QP's input modifier, beside the QP's number: raise an event when drained.
inline constexpr uint32_t qp_drained_event = 1U << 31;
// 2RST_QP's op modifier: from any state, with no mailbox.
inline constexpr uint8_t qp_reset_directly = 2;

// The context table ignores a number's high bits, and drivers mark an XRC target with this one.
inline constexpr uint32_t qpn_xrc_target = 1U << 23;

// Where a QP with `rss` keeps this, from the start of QpContext::pri_path.
inline constexpr uint32_t rss_context_offset = 0x24;
RDMADEV_LAYOUT(RssContext, 0x1c0,
  (Bits, log_size, 0x4, 4)
  (Bits, base_qpn, 0x8, 24)
  (Bits, default_qpn, 0x28, 24)
  (Bits, hash_fn, 0x50, 8)
  (Bits, flags, 0x58, 8)
  (Bytes, rss_key, 0x60, 320)
  (Bits, base_qpn_udp, 0x1a8, 24));

RDMADEV_NAMED_ENUM(RssHash, uint8_t, (exclusive_or, 0) (toeplitz, 1));
RDMADEV_NAMED_ENUM(RssFlag, uint8_t,
  (udp_ipv6, 1U << 0) (udp_ipv4, 1U << 1) (tcp_ipv6, 1U << 2) (ipv6, 1U << 3) (tcp_ipv4, 1U << 4)
  (ipv4, 1U << 5));

}  // namespace rdmadev::mlx4::hw
