// Ports: their type, addresses, management datagrams and counters. Numbers start at 1.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::mlx4::hw {

// QueryPortOut::supported_type is a mask of these. SENSE_PORT gives the one on the cable.
RDMADEV_NAMED_ENUM(PortType, uint8_t,
  (none, 0)
  (ib, 1)
  (eth, 2));

RDMADEV_NAMED_ENUM(EthernetSpeed, uint8_t,
  (speed_10g_xaui, 0x00)
  (speed_10g_xfi, 0x01)
  (speed_1g, 0x02)
  (speed_100m, 0x04)
  (speed_20g, 0x08)
  (speed_56g, 0x20)
  (speed_40g, 0x40));

// ib_mtu is in the specification's encoding. eth_mtu counts the whole frame.
RDMADEV_LAYOUT(QueryPortOut, 0x40 * 8,
  (Bits, link_up, 0x00 * 8, 1)
  (Bits, default_sense, 0x00 * 8 + 3, 1)
  (Bits, suggests_eth, 0x00 * 8 + 4, 1)
  (Bits, supported_type, 0x00 * 8 + 6, 2)
  (Bits, ib_mtu, 0x01 * 8 + 4, 4)
  (Bits, eth_mtu, 0x02 * 8, 16)
  (Bits, link_speed, 0x05 * 8, 8)
  (Bits, width, 0x06 * 8 + 4, 4)
  (Bits, log_max_gids, 0x07 * 8, 4)
  (Bits, log_max_pkeys, 0x07 * 8 + 4, 4)
  (Bits, log_max_vlans, 0x0a * 8, 4)
  (Bits, log_max_macs, 0x0a * 8 + 4, 4)
  (Bits, max_tc_eth, 0x0b * 8, 4)
  (Bits, max_vl, 0x0b * 8 + 4, 4)
  (Bytes, mac, 0x12 * 8, 48));

// SET_PORT's op-modifier.
inline constexpr uint8_t set_port_ib = 0;
inline constexpr uint8_t set_port_eth = 1;

// mtu_cap is in the specification's encoding, and vl_cap is a count.
RDMADEV_LAYOUT(SetPortIb, 0x100 * 8,
  (Bits, change_mtu_cap, 0x01 * 8 + 1, 1)
  (Bits, change_vl_cap, 0x01 * 8 + 2, 1)
  (Bits, mtu_cap, 0x02 * 8, 4)
  (Bits, vl_cap, 0x03 * 8, 4)
  (Bits, reset_qkey_violations, 0x03 * 8 + 7, 1)
  (Bits, capability_mask, 0x04 * 8, 32));

// For Ethernet, the input modifier is this << 8 | port.
RDMADEV_NAMED_ENUM(SetPortPart, uint8_t,
  (general, 0x0)
  (rqp_calc, 0x1)
  (mac_table, 0x2)
  (vlan_table, 0x3)
  (gid_table, 0x5)
  (prio2tc, 0x8)
  (scheduler, 0x9)
  (roce_addr, 0xd));

inline constexpr uint32_t roce_mode_v1_v2 = 2;

// A value counts only with its v_ bit. mtu covers the whole frame: header, VLAN tag and FCS.
RDMADEV_LAYOUT(SetPortGeneral, 0x28 * 8,
  (Bits, v_user_mac, 0x02 * 8 + 1, 1)
  (Bits, v_user_mtu, 0x02 * 8 + 2, 1)
  (Bits, v_roce_mode, 0x03 * 8 + 3, 1)
  (Bits, v_pptx, 0x03 * 8 + 5, 1)
  (Bits, v_pprx, 0x03 * 8 + 6, 1)
  (Bits, v_mtu, 0x03 * 8 + 7, 1)
  (Bits, roce_mode, 0x04 * 8 + 1, 3)
  (Bits, mtu, 0x06 * 8, 16)
  (Bits, pptx, 0x08 * 8, 1)
  (Bits, pfctx, 0x09 * 8, 8)
  (Bits, pprx, 0x0c * 8, 1)
  (Bits, pfcrx, 0x0d * 8, 8)
  (Bits, user_mtu, 0x1a * 8, 16)
  (Bytes, user_mac, 0x1e * 8, 48));

inline constexpr uint32_t ethernet_frame_overhead = 14 + 4 + 4;

// Each table is written whole, as an array of its entries. Paths name entries by index.
inline constexpr uint32_t port_table_size = 128;

RDMADEV_LAYOUT(MacEntry, 0x8 * 8,
  (Bits, valid, 0x0 * 8, 1)
  (Bytes, mac, 0x2 * 8, 48));

// The entries below this one stand for no VLAN and for a miss.
inline constexpr uint32_t first_regular_vlan_index = 2;
RDMADEV_LAYOUT(VlanEntry, 0x4 * 8,
  (Bits, valid, 0x0 * 8, 1)
  (Bits, vlan, 0x2 * 8 + 4, 12));

// gid_table, for a card with RoCE v1 alone. A GID of zeros is an empty entry.
RDMADEV_LAYOUT(GidEntry, 0x10 * 8,
  (Bytes, gid, 0x0 * 8, 128));

// roce_addr. version is 0 for RoCE v1, or 2. Under version 2, type is 1 for IPv6 and 0 for IPv4.
RDMADEV_LAYOUT(RoceAddrEntry, 0x20 * 8,
  (Bytes, gid, 0x00 * 8, 128)
  (Bits, type, 0x1a * 8, 8)
  (Bits, version, 0x1b * 8, 8));

// MAD_IFC's op-modifier. Its input modifier is the port, and with_source adds the sender's LID
// << 16.
namespace mad_ifc {
inline constexpr uint8_t ignore_mkey = 1;
inline constexpr uint8_t ignore_bkey = 2;
inline constexpr uint8_t with_source = 4;
}  // namespace mad_ifc

// The reply is the MAD alone. The firmware leaves a directed route's D bit to the host.
RDMADEV_LAYOUT(MadIfcIn, 0x200 * 8,
  (Bytes, mad, 0x0 * 8, 256 * 8)
  (Bits, my_qpn, 0x100 * 8, 32)
  (Bits, rqpn, 0x108 * 8, 32)
  (Bits, sl, 0x10c * 8, 4)
  (Bits, g, 0x10d * 8, 1)
  (Bits, path_bits, 0x10d * 8 + 1, 7)
  (Bits, pkey_index, 0x112 * 8, 16)
  (Bytes, grh, 0x140 * 8, 40 * 8));

// CONF_SPECIAL_QP's input modifier is the first of eight QP numbers, or 0 to give them up.
inline constexpr uint32_t special_qp_block = 8;
constexpr uint32_t special_qp(uint32_t base, unsigned qp, unsigned port) {
  return base + 2 * qp + port - 1;
}

// DUMP_ETH_STATS: the input modifier is the port, and this to start again from zero. The counts by
// priority are left out here.
inline constexpr uint32_t dump_eth_stats_reset = 1U << 8;
RDMADEV_LAYOUT(EthStats, 0xbac * 8,
  (Bits64, roct_novlan, 0x478 * 8)
  (Bits64, rtot_novlan, 0x540 * 8)
  (Bits64, toct_novlan, 0xa78 * 8)
  (Bits64, ttot_novlan, 0xb58 * 8)
  (Bits, rcrc, 0xb8c * 8, 32)
  (Bits, rdrop, 0xb98 * 8, 32)
  (Bits, rdropovflw, 0xb9c * 8, 32)
  (Bits, rdroplength, 0xba0 * 8, 32)
  (Bits, tdrop, 0xba8 * 8, 32));

// DIAG_RPRT with this op-modifier, and 0 as the input modifier for the whole card.
inline constexpr uint8_t diag_transport_errors = 2;
RDMADEV_LAYOUT(DiagCounters, 0x200 * 8,
  (Bits, rq_num_lle, 0x00 * 8, 32)
  (Bits, sq_num_lle, 0x04 * 8, 32)
  (Bits, rq_num_lqpoe, 0x08 * 8, 32)
  (Bits, sq_num_lqpoe, 0x0c * 8, 32)
  (Bits, rq_num_lpe, 0x18 * 8, 32)
  (Bits, sq_num_lpe, 0x1c * 8, 32)
  (Bits, rq_num_wrfe, 0x20 * 8, 32)
  (Bits, sq_num_wrfe, 0x24 * 8, 32)
  (Bits, sq_num_mwbe, 0x2c * 8, 32)
  (Bits, sq_num_bre, 0x34 * 8, 32)
  (Bits, sq_num_rire, 0x44 * 8, 32)
  (Bits, rq_num_rire, 0x48 * 8, 32)
  (Bits, sq_num_rae, 0x4c * 8, 32)
  (Bits, rq_num_rae, 0x50 * 8, 32)
  (Bits, sq_num_roe, 0x54 * 8, 32)
  (Bits, sq_num_tree, 0x5c * 8, 32)
  (Bits, sq_num_rree, 0x64 * 8, 32)
  (Bits, rq_num_rnr, 0x68 * 8, 32)
  (Bits, sq_num_rnr, 0x6c * 8, 32)
  (Bits, rq_num_oos, 0x100 * 8, 32)
  (Bits, sq_num_oos, 0x104 * 8, 32)
  (Bits, rq_num_udsdprd, 0x118 * 8, 32)
  (Bits, rq_num_dup, 0x130 * 8, 32)
  (Bits, sq_num_to, 0x134 * 8, 32)
  (Bits, num_cqovf, 0x1a0 * 8, 32));

}  // namespace rdmadev::mlx4::hw
