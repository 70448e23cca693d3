// ACCESS_REG and the registers that it reaches.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::mlx5::hw {

RDMADEV_NAMED_ENUM(RegisterId, uint16_t,
  (pmtu, 0x5003)
  (ptys, 0x5004)
  (paos, 0x5006)
  (pfcc, 0x5007)
  (ppcnt, 0x5008)
  (pvlc, 0x500f)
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

RDMADEV_LAYOUT(PfccReg, 0x100,
  (Bits, local_port, 0x8, 8)
  (Bits, pptx, 0x40, 1)
  (Bits, pfctx, 0x48, 8)
  (Bits, pprx, 0x60, 1)
  (Bits, pfcrx, 0x68, 8));

RDMADEV_NAMED_ENUM(PpcntGroup, uint8_t,
  (ieee_802_3, 0x0)
  (ethernet_extended, 0x5));

// Each counter is a pair of words, of which the high one gives the name.
RDMADEV_LAYOUT(Eth8023CntrsGrpDataLayout, 0x7c0,
  (Bits64, a_frames_transmitted_ok_high, 0x0)
  (Bits64, a_frames_received_ok_high, 0x40)
  (Bits64, a_octets_transmitted_ok_high, 0x100)
  (Bits64, a_octets_received_ok_high, 0x140));

RDMADEV_LAYOUT(EthExtendedCntrsGrpDataLayout, 0x7c0,
  (Bits64, rx_icrc_encapsulated_high, 0x1c0));

// Which optional registers and counters the port has.
RDMADEV_LAYOUT(PcamReg, 0x280,
  (Bits, ppcnt, 0xb7, 1)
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
  (Part<Eth8023CntrsGrpDataLayout>, counter_set, 0x40));

RDMADEV_LAYOUT(NodeDescReg, 0x200,
  (Bytes, desc, 0x0, 512));

}  // namespace rdmadev::mlx5::hw
