// ACCESS_REG and the registers that it reaches.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::mlx5::hw {

RDMADEV_NAMED_ENUM(RegisterId, uint16_t,
  (qpts, 0x4002)
  (qpdpm, 0x4013)
  (qcam, 0x4019)
  (pmtu, 0x5003)
  (ptys, 0x5004)
  (paos, 0x5006)
  (pfcc, 0x5007)
  (ppcnt, 0x5008)
  (pvlc, 0x500f)
  (pplm, 0x5023)
  (pcam, 0x507f)
  (node_desc, 0x6001)
  (host_endianness, 0x7004)
  (dtor, 0xc00e));

RDMADEV_NAMED_ENUM(AccessRegisterOpMod, uint16_t,
  (write, 0)
  (read, 1));

// The register follows each of these, at size_bytes.
RDMADEV_LAYOUT(AccessRegisterIn, 0x80,
  (Bits, op_mod, 0x30, 16)
  (Bits, register_id, 0x50, 16)
  (Bits, argument, 0x60, 32)
  (Bits, register_data, 0x80, 32));

RDMADEV_LAYOUT(AccessRegisterOut, 0x80,
  (Bits, register_data, 0x80, 32));

// 0 for a little-endian host.
RDMADEV_LAYOUT(HostEndiannessReg, 0x80,
  (Bits, he, 0x0, 8));

// In bytes, with the Ethernet header, a VLAN tag and the FCS. Ports count from 1.
RDMADEV_LAYOUT(PmtuReg, 0x80,
  (Bits, local_port, 0x8, 8)
  (Bits, max_mtu, 0x20, 16)
  (Bits, admin_mtu, 0x40, 16)
  (Bits, oper_mtu, 0x60, 16));

RDMADEV_NAMED_ENUM(PortStatus, uint8_t,
  (up, 1)
  (down, 2));

// A write changes admin_status only with ase.
RDMADEV_LAYOUT(PaosReg, 0x80,
  (Bits, local_port, 0x8, 8)
  (Bits, admin_status, 0x14, 4)
  (Bits, oper_status, 0x1c, 4)
  (Bits, ase, 0x20, 1)
  (Bits, ee, 0x21, 1)
  (Bits, e, 0x3e, 2));

RDMADEV_NAMED_ENUM(PtysProtocol, uint8_t,
  (ib, 1)
  (en, 4));

// Each Ethernet field has a bit for each link mode. ConnectX-6 and later use the ext_ fields, whose
// bits have other meanings.
RDMADEV_LAYOUT(PtysReg, 0x200,
  (Bits, an_disable_admin, 0x1, 1)
  (Bits, an_disable_cap, 0x2, 1)
  (Bits, local_port, 0x8, 8)
  (Bits, proto_mask, 0x1d, 3)
  (Bits, ext_eth_proto_capability, 0x40, 32)
  (Bits, eth_proto_capability, 0x60, 32)
  (Bits, ib_link_width_capability, 0x80, 16)
  (Bits, ib_proto_capability, 0x90, 16)
  (Bits, ext_eth_proto_admin, 0xa0, 32)
  (Bits, eth_proto_admin, 0xc0, 32)
  (Bits, ib_link_width_admin, 0xe0, 16)
  (Bits, ib_proto_admin, 0xf0, 16)
  (Bits, ext_eth_proto_oper, 0x100, 32)
  (Bits, eth_proto_oper, 0x120, 32)
  (Bits, ib_link_width_oper, 0x140, 16)
  (Bits, ib_proto_oper, 0x150, 16));

RDMADEV_LAYOUT(PvlcReg, 0x80,
  (Bits, local_port, 0x8, 8)
  (Bits, vl_hw_cap, 0x3c, 4)
  (Bits, vl_admin, 0x5c, 4)
  (Bits, vl_operational, 0x7c, 4));

// pptx and pprx are global pause. pfctx and pfcrx have a bit for each priority, which a write
// changes only if it is set in the mask.
RDMADEV_LAYOUT(PfccReg, 0x100,
  (Bits, local_port, 0x8, 8)
  (Bits, prio_mask_tx, 0x28, 8)
  (Bits, prio_mask_rx, 0x38, 8)
  (Bits, pptx, 0x40, 1)
  (Bits, pfctx, 0x48, 8)
  (Bits, pprx, 0x60, 1)
  (Bits, pfcrx, 0x68, 8));

RDMADEV_NAMED_ENUM(TrustState, uint8_t,
  (pcp, 1)
  (dscp, 2));

RDMADEV_LAYOUT(QptsReg, 0x40,
  (Bits, local_port, 0x8, 8)
  (Bits, trust_state, 0x3d, 3));

// 16 bits for each DSCP. A write changes only the entries that have the enable bit.
RDMADEV_LAYOUT(QpdpmReg, 0x420,
  (Bits, local_port, 0x8, 8)
  (Bytes, dscp, 0x20, 1024));

inline constexpr uint16_t dscp_entry_enable = 0x8000;
inline constexpr uint16_t dscp_entry_priority = 0xf;

// Which registers for quality of service the port has.
RDMADEV_LAYOUT(QcamReg, 0x240,
  (Bits, qpdpm, 0xac, 1)
  (Bits, qpts, 0xbd, 1));

// The codes for forward error correction, as bits of PPLM's fields.
namespace fec {
inline constexpr uint32_t none = 1 << 0;
inline constexpr uint32_t firecode = 1 << 1;
inline constexpr uint32_t rs_528_514 = 1 << 2;
inline constexpr uint32_t rs_544_514 = 1 << 7;
inline constexpr uint32_t llrs_272_257_1 = 1 << 9;
}  // namespace fec

// For each group of link modes, the codes that it offers, and the one to use or 0 for the
// firmware's choice. The wide fields are for modes with 50 Gb/s on a lane, and PCAM announces them.
RDMADEV_LAYOUT(PplmReg, 0x280,
  (Bits, local_port, 0x8, 8)
  (Bits, fec_mode_active, 0x68, 24)
  (Bits, fec_override_cap_56g, 0x8c, 4)
  (Bits, fec_override_cap_100g, 0x90, 4)
  (Bits, fec_override_cap_50g, 0x94, 4)
  (Bits, fec_override_cap_25g, 0x98, 4)
  (Bits, fec_override_cap_10g_40g, 0x9c, 4)
  (Bits, fec_override_admin_56g, 0xac, 4)
  (Bits, fec_override_admin_100g, 0xb0, 4)
  (Bits, fec_override_admin_50g, 0xb4, 4)
  (Bits, fec_override_admin_25g, 0xb8, 4)
  (Bits, fec_override_admin_10g_40g, 0xbc, 4)
  (Bits, fec_override_cap_400g_8x, 0xc0, 16)
  (Bits, fec_override_cap_200g_4x, 0xd0, 16)
  (Bits, fec_override_cap_100g_2x, 0xe0, 16)
  (Bits, fec_override_cap_50g_1x, 0xf0, 16)
  (Bits, fec_override_admin_400g_8x, 0x100, 16)
  (Bits, fec_override_admin_200g_4x, 0x110, 16)
  (Bits, fec_override_admin_100g_2x, 0x120, 16)
  (Bits, fec_override_admin_50g_1x, 0x130, 16));

RDMADEV_NAMED_ENUM(PpcntGroup, uint8_t,
  (ieee_802_3, 0x0)
  (ethernet_extended, 0x5)
  (per_priority, 0x10));

// Each counter is a pair of words, of which the high one gives the name.
RDMADEV_LAYOUT(Eth8023CntrsGrpDataLayout, 0x7c0,
  (Bits64, a_frames_transmitted_ok_high, 0x0)
  (Bits64, a_frames_received_ok_high, 0x40)
  (Bits64, a_octets_transmitted_ok_high, 0x100)
  (Bits64, a_octets_received_ok_high, 0x140)
  (Bits64, a_pause_mac_ctrl_frames_received_high, 0x440)
  (Bits64, a_pause_mac_ctrl_frames_transmitted_high, 0x480));

RDMADEV_LAYOUT(EthPerPrioGrpDataLayout, 0x7c0,
  (Bits64, rx_pause_high, 0x280)
  (Bits64, tx_pause_high, 0x300));

RDMADEV_LAYOUT(EthExtendedCntrsGrpDataLayout, 0x7c0,
  (Bits64, rx_icrc_encapsulated_high, 0x1c0));

// Which optional registers and counters the port has.
RDMADEV_LAYOUT(PcamReg, 0x280,
  (Bits, pplm, 0x9c, 1)
  (Bits, ppcnt, 0xb7, 1)
  (Bits, fec_50G_per_lane_in_pplm, 0x1a8, 1)
  (Bits, rx_icrc_encapsulated_counter, 0x1ad, 1)
  (Bits, ptys_extended_ethernet, 0x1b2, 1));

// How long the firmware may take for certain things. Each field holds a DefaultTimeout.
RDMADEV_LAYOUT(DtorReg, 0x200,
  (Bits, health_poll_to, 0xa0, 32)
  (Bits, reclaim_pages_to, 0x180, 32));

RDMADEV_LAYOUT(PpcntReg, 0x800,
  (Bits, local_port, 0x8, 8)
  (Bits, grp, 0x1a, 6)
  (Bits, clr, 0x20, 1)
  (Bits, prio_tc, 0x3d, 3)
  (Part<Eth8023CntrsGrpDataLayout>, counter_set, 0x40));

RDMADEV_LAYOUT(NodeDescReg, 0x200,
  (Bytes, desc, 0x0, 512));

}  // namespace rdmadev::mlx5::hw
