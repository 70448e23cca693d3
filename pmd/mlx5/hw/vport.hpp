// A function's view of its port: addresses, state and the RoCE address table.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::mlx5::hw {

RDMADEV_LAYOUT(MacAddressLayout, 0x40,
  (Bits, mac_addr_47_32, 0x10, 16)
  (Bits, mac_addr_31_0, 0x20, 32));

RDMADEV_NAMED_ENUM(InlineMode, uint8_t,
  (none, 0)
  (l2, 1)
  (ip, 2)
  (tcp_udp, 3));

RDMADEV_NAMED_ENUM(AllowedListType, uint8_t,
  (uc, 0)
  (mc, 1)
  (vlan, 2));

RDMADEV_LAYOUT(NicVportContext, 0x800,
  (Bits, min_wqe_inline_mode, 0x5, 3)
  (Bits, disable_mc_local_lb, 0x1d, 1)
  (Bits, disable_uc_local_lb, 0x1e, 1)
  (Bits, roce_en, 0x1f, 1)
  (Bits, mtu, 0x130, 16)
  (Bits64, system_image_guid, 0x140)
  (Bits64, port_guid, 0x180)
  (Bits64, node_guid, 0x1c0)
  (Bits, qkey_violation_counter, 0x340, 16)
  (Bits, promisc_uc, 0x780, 1)
  (Bits, promisc_mc, 0x781, 1)
  (Bits, promisc_all, 0x782, 1)
  (Bits, allowed_list_type, 0x785, 3)
  (Bits, allowed_list_size, 0x794, 12)
  (Part<MacAddressLayout>, permanent_address, 0x7a0)
  (Bits64, current_uc_mac_address, 0x800));

RDMADEV_LAYOUT(QueryNicVportContextIn, 0x80,
  (Bits, other_vport, 0x40, 1)
  (Bits, vport_number, 0x50, 16)
  (Bits, allowed_list_type, 0x65, 3));

RDMADEV_LAYOUT(QueryNicVportContextOut, 0x880,
  (Part<NicVportContext>, nic_vport_context, 0x80));

RDMADEV_LAYOUT(ModifyNicVportFieldSelect, 0x20,
  (Bits, disable_uc_local_lb, 0x14, 1)
  (Bits, disable_mc_local_lb, 0x15, 1)
  (Bits, node_guid, 0x16, 1)
  (Bits, port_guid, 0x17, 1)
  (Bits, min_inline, 0x18, 1)
  (Bits, mtu, 0x19, 1)
  (Bits, change_event, 0x1a, 1)
  (Bits, promisc, 0x1b, 1)
  (Bits, permanent_address, 0x1c, 1)
  (Bits, addresses_list, 0x1d, 1)
  (Bits, roce_en, 0x1e, 1));

RDMADEV_LAYOUT(ModifyNicVportContextIn, 0x1000,
  (Bits, other_vport, 0x40, 1)
  (Bits, vport_number, 0x50, 16)
  (Part<ModifyNicVportFieldSelect>, field_select, 0x60)
  (Part<NicVportContext>, nic_vport_context, 0x800));

RDMADEV_NAMED_ENUM(VportState, uint8_t,
  (down, 0)
  (up, 1));

RDMADEV_LAYOUT(QueryVportStateIn, 0x80,
  (Bits, op_mod, 0x30, 16)
  (Bits, other_vport, 0x40, 1)
  (Bits, vport_number, 0x50, 16));

RDMADEV_LAYOUT(QueryVportStateOut, 0x80,
  (Bits, admin_state, 0x78, 4)
  (Bits, state, 0x7c, 4));

RDMADEV_LAYOUT(HcaVportContext, 0x1000,
  (Bits, field_select, 0x0, 32)
  (Bits, has_smi, 0x101, 1)
  (Bits, grh_required, 0x103, 1)
  (Bits, port_physical_state, 0x110, 4)
  (Bits, vport_state_policy, 0x114, 4)
  (Bits, port_state, 0x118, 4)
  (Bits, vport_state, 0x11c, 4)
  (Bits64, system_image_guid, 0x140)
  (Bits64, port_guid, 0x180)
  (Bits64, node_guid, 0x1c0)
  (Bits, cap_mask1, 0x200, 32)
  (Bits, cap_mask1_field_select, 0x220, 32)
  (Bits, cap_mask2, 0x240, 32)
  (Bits, lid, 0x300, 16)
  (Bits, lmc, 0x318, 3)
  (Bits, subnet_timeout, 0x31b, 5)
  (Bits, sm_lid, 0x320, 16)
  (Bits, sm_sl, 0x330, 4)
  (Bits, qkey_violation_counter, 0x340, 16)
  (Bits, pkey_violation_counter, 0x350, 16));

RDMADEV_LAYOUT(QueryHcaVportContextIn, 0x80,
  (Bits, other_vport, 0x40, 1)
  (Bits, port_num, 0x4c, 4)
  (Bits, vport_number, 0x50, 16));

RDMADEV_LAYOUT(QueryHcaVportContextOut, 0x1080,
  (Part<HcaVportContext>, hca_vport_context, 0x80));

RDMADEV_LAYOUT(ModifyHcaVportContextIn, 0x1080,
  (Bits, other_vport, 0x40, 1)
  (Bits, port_num, 0x4c, 4)
  (Bits, vport_number, 0x50, 16)
  (Part<HcaVportContext>, hca_vport_context, 0x80));

// Index 0xffff asks for the whole table, here and for P_Keys.
RDMADEV_LAYOUT(QueryHcaVportGidIn, 0x80,
  (Bits, other_vport, 0x40, 1)
  (Bits, port_num, 0x4c, 4)
  (Bits, vport_number, 0x50, 16)
  (Bits, gid_index, 0x70, 16));

// Each GID is two elements of the array.
RDMADEV_LAYOUT(QueryHcaVportGidOut, 0x80,
  (Bits, gids_num, 0x60, 16)
  (Bits64, gid, 0x80));

RDMADEV_LAYOUT(QueryHcaVportPkeyIn, 0x80,
  (Bits, other_vport, 0x40, 1)
  (Bits, port_num, 0x4c, 4)
  (Bits, vport_number, 0x50, 16)
  (Bits, pkey_index, 0x70, 16));

RDMADEV_LAYOUT(Pkey, 0x20,
  (Bits, pkey, 0x10, 16));

RDMADEV_LAYOUT(QueryHcaVportPkeyOut, 0x80,
  (Part<Pkey>, pkey, 0x80));

// Bits of MAD_IFC's op_mod.
inline constexpr uint16_t mad_ifc_ignore_m_key = 1;
inline constexpr uint16_t mad_ifc_ignore_b_key = 2;

RDMADEV_LAYOUT(MadIfcIn, 0x880,
  (Bits, op_mod, 0x30, 16)
  (Bits, remote_lid, 0x40, 16)
  (Bits, port, 0x58, 8)
  (Bytes, mad, 0x80, 2048));

RDMADEV_LAYOUT(MadIfcOut, 0x880,
  (Bytes, response_mad_packet, 0x80, 2048));

RDMADEV_LAYOUT(TrafficCounter, 0x80,
  (Bits64, packets, 0x0)
  (Bits64, octets, 0x40));

RDMADEV_LAYOUT(QueryVportCounterIn, 0x100,
  (Bits, other_vport, 0x40, 1)
  (Bits, port_num, 0x4c, 4)
  (Bits, vport_number, 0x50, 16)
  (Bits, clear, 0xc0, 1));

RDMADEV_LAYOUT(QueryVportCounterOut, 0x1080,
  (Part<TrafficCounter>, received_errors, 0x80)
  (Part<TrafficCounter>, received_ib_unicast, 0x180)
  (Part<TrafficCounter>, transmitted_ib_unicast, 0x200)
  (Part<TrafficCounter>, received_ib_multicast, 0x280)
  (Part<TrafficCounter>, transmitted_ib_multicast, 0x300)
  (Part<TrafficCounter>, received_eth_broadcast, 0x380)
  (Part<TrafficCounter>, transmitted_eth_broadcast, 0x400)
  (Part<TrafficCounter>, received_eth_unicast, 0x480)
  (Part<TrafficCounter>, transmitted_eth_unicast, 0x500)
  (Part<TrafficCounter>, received_eth_multicast, 0x580)
  (Part<TrafficCounter>, transmitted_eth_multicast, 0x600));

RDMADEV_NAMED_ENUM(RoceVersion, uint8_t,
  (v1, 0)
  (v2, 2));

RDMADEV_NAMED_ENUM(RoceL3Type, uint8_t,
  (ipv4, 0)
  (ipv6, 1));

// All zero clears an entry. An IPv4 address is given as a GID, ::ffff:a.b.c.d.
RDMADEV_LAYOUT(RoceAddrLayout, 0x100,
  (Bytes, source_l3_address, 0x0, 128)
  (Bits, vlan_valid, 0x83, 1)
  (Bits, vlan_id, 0x84, 12)
  (Bits, source_mac_47_32, 0x90, 16)
  (Bits, source_mac_31_0, 0xa0, 32)
  (Bits, roce_l3_type, 0xd4, 4)
  (Bits, roce_version, 0xd8, 8));

RDMADEV_LAYOUT(SetRoceAddressIn, 0x180,
  (Bits, roce_address_index, 0x40, 16)
  (Bits, vhca_port_num, 0x5c, 4)
  (Part<RoceAddrLayout>, roce_address, 0x80));

RDMADEV_LAYOUT(QueryRoceAddressIn, 0x80,
  (Bits, roce_address_index, 0x40, 16)
  (Bits, vhca_port_num, 0x5c, 4));

RDMADEV_LAYOUT(QueryRoceAddressOut, 0x180,
  (Part<RoceAddrLayout>, roce_address, 0x80));

}  // namespace rdmadev::mlx5::hw
