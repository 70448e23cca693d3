// Flow tables, which steer received frames to TIRs.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::mlx5::hw {

RDMADEV_LAYOUT(FlowTableFieldsSupported, 0x80,
  (Bits, outer_dmac, 0x0, 1)
  (Bits, outer_smac, 0x1, 1)
  (Bits, outer_ether_type, 0x2, 1)
  (Bits, outer_ip_version, 0x3, 1)
  (Bits, outer_first_prio, 0x4, 1)
  (Bits, outer_first_cfi, 0x5, 1)
  (Bits, outer_first_vid, 0x6, 1)
  (Bits, outer_sip, 0xc, 1)
  (Bits, outer_dip, 0xd, 1)
  (Bits, outer_frag, 0xe, 1)
  (Bits, outer_ip_protocol, 0xf, 1)
  (Bits, outer_udp_sport, 0x12, 1)
  (Bits, outer_udp_dport, 0x13, 1)
  (Bits, outer_tcp_sport, 0x14, 1)
  (Bits, outer_tcp_dport, 0x15, 1));

RDMADEV_LAYOUT(FlowTablePropLayout, 0x200,
  (Bits, ft_support, 0x0, 1)
  (Bits, modify_root, 0x4, 1)
  (Bits, identified_miss_table_mode, 0x5, 1)
  (Bits, ignore_flow_level, 0x15, 1)
  (Bits, log_max_ft_size, 0x22, 6)
  (Bits, max_ft_level, 0x38, 8)
  (Bits, log_max_ft_num, 0x78, 8)
  (Bits, log_max_destination, 0x98, 8)
  (Bits, log_max_flow, 0xb8, 8)
  (Part<FlowTableFieldsSupported>, ft_field_support, 0x100)
  (Part<FlowTableFieldsSupported>, ft_field_bitmask_support, 0x180));

RDMADEV_LAYOUT(FlowTableNicCap, 0x8000,
  (Bits, nic_rx_multi_path_tirs, 0x0, 1)
  (Part<FlowTablePropLayout>, flow_table_properties_nic_receive, 0x200));

inline constexpr uint32_t flow_table_type_nic_rx = 0;

RDMADEV_NAMED_ENUM(FlowTableMissAction, uint8_t,
  (def, 0)
  (fwd, 1));

// A frame moves only to tables of a higher level, unless an entry sets ignore_flow_level.
RDMADEV_LAYOUT(FlowTableContext, 0x140,
  (Bits, table_miss_action, 0x4, 4)
  (Bits, level, 0x8, 8)
  (Bits, log_size, 0x18, 8)
  (Bits, table_miss_id, 0x28, 24));

RDMADEV_LAYOUT(CreateFlowTableIn, 0x200,
  (Bits, table_type, 0x80, 8)
  (Part<FlowTableContext>, flow_table_context, 0xc0));

RDMADEV_LAYOUT(CreateFlowTableOut, 0x80,
  (Bits, table_id, 0x48, 24));

inline constexpr uint32_t modify_flow_table_miss_table_id = 1;

RDMADEV_LAYOUT(ModifyFlowTableIn, 0x200,
  (Bits, modify_field_select, 0x70, 16)
  (Bits, table_type, 0x80, 8)
  (Bits, table_id, 0xa8, 24)
  (Part<FlowTableContext>, flow_table_context, 0xc0));

RDMADEV_LAYOUT(DestroyFlowTableIn, 0x200,
  (Bits, table_type, 0x80, 8)
  (Bits, table_id, 0xa8, 24));

// op_mod 1 leaves the function with no root.
RDMADEV_LAYOUT(SetFlowTableRootIn, 0x200,
  (Bits, op_mod, 0x30, 16)
  (Bits, table_type, 0x80, 8)
  (Bits, table_id, 0xa8, 24));

// An IPv4 address takes the last four bytes of its field.
RDMADEV_LAYOUT(FteMatchSetLyr24, 0x200,
  (Bits, smac_47_16, 0x0, 32)
  (Bits, smac_15_0, 0x20, 16)
  (Bits, ethertype, 0x30, 16)
  (Bits, dmac_47_16, 0x40, 32)
  (Bits, dmac_15_0, 0x60, 16)
  (Bits, first_prio, 0x70, 3)
  (Bits, first_cfi, 0x73, 1)
  (Bits, first_vid, 0x74, 12)
  (Bits, ip_protocol, 0x80, 8)
  (Bits, cvlan_tag, 0x90, 1)
  (Bits, svlan_tag, 0x91, 1)
  (Bits, frag, 0x92, 1)
  (Bits, ip_version, 0x93, 4)
  (Bits, tcp_sport, 0xa0, 16)
  (Bits, tcp_dport, 0xb0, 16)
  (Bits, udp_sport, 0xe0, 16)
  (Bits, udp_dport, 0xf0, 16)
  (Bytes, src_ipv4_src_ipv6, 0x100, 128)
  (Bytes, dst_ipv4_dst_ipv6, 0x180, 128));

RDMADEV_LAYOUT(FteMatchParam, 0x1000,
  (Part<FteMatchSetLyr24>, outer_headers, 0x0));

inline constexpr uint32_t match_outer_headers = 1;

// A group is a range of a table's entries that share a mask.
RDMADEV_LAYOUT(CreateFlowGroupIn, 0x2000,
  (Bits, table_type, 0x80, 8)
  (Bits, table_id, 0xa8, 24)
  (Bits, start_flow_index, 0xe0, 32)
  (Bits, end_flow_index, 0x120, 32)
  (Bits, match_criteria_enable, 0x1f8, 8)
  (Part<FteMatchParam>, match_criteria, 0x200));

RDMADEV_LAYOUT(CreateFlowGroupOut, 0x80,
  (Bits, group_id, 0x48, 24));

RDMADEV_LAYOUT(DestroyFlowGroupIn, 0x200,
  (Bits, table_type, 0x80, 8)
  (Bits, table_id, 0xa8, 24)
  (Bits, group_id, 0xc0, 32));

RDMADEV_NAMED_ENUM(FlowDestinationType, uint8_t,
  (flow_table, 1)
  (tir, 2));

RDMADEV_LAYOUT(DestFormatStruct, 0x40,
  (Bits, destination_type, 0x0, 8)
  (Bits, destination_id, 0x8, 24));

RDMADEV_NAMED_ENUM(FlowContextAction, uint16_t,
  (allow, 1)
  (drop, 2)
  (fwd_dest, 4));

RDMADEV_LAYOUT(FlowContext, 0x1800,
  (Bits, group_id, 0x20, 32)
  (Bits, flow_tag, 0x48, 24)
  (Bits, action, 0x70, 16)
  (Bits, destination_list_size, 0x88, 24)
  (Part<FteMatchParam>, match_value, 0x200)
  (Part<DestFormatStruct>, destination, 0x1800));

// op_mod 0 makes an entry, and 1 changes one.
RDMADEV_LAYOUT(SetFteIn, 0x1a00,
  (Bits, op_mod, 0x30, 16)
  (Bits, table_type, 0x80, 8)
  (Bits, table_id, 0xa8, 24)
  (Bits, ignore_flow_level, 0xc0, 1)
  (Bits, modify_enable_mask, 0xd8, 8)
  (Bits, flow_index, 0x100, 32)
  (Part<FlowContext>, flow_context, 0x200));

RDMADEV_LAYOUT(DeleteFteIn, 0x200,
  (Bits, table_type, 0x80, 8)
  (Bits, table_id, 0xa8, 24)
  (Bits, flow_index, 0x100, 32));

}  // namespace rdmadev::mlx5::hw
