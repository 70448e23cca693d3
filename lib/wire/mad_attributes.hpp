// The attributes that subnet management, performance management and the SA carry.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::wire {

RDMADEV_NAMED_ENUM(SubnetAttribute, uint16_t,
  (notice, 0x02) (node_description, 0x10) (node_info, 0x11) (switch_info, 0x12) (guid_info, 0x14)
  (port_info, 0x15) (pkey_table, 0x16) (sl_to_vl_table, 0x17) (vl_arbitration_table, 0x18)
  (linear_forwarding_table, 0x19) (sm_info, 0x20) (path_record, 0x35));

RDMADEV_NAMED_ENUM(PerformanceAttribute, uint16_t,
  (class_port_info, 0x01) (port_counters, 0x12) (port_counters_extended, 0x1d));

RDMADEV_LAYOUT(NodeInfo, 320,
  (Bits, base_version, 0, 8)
  (Bits, class_version, 8, 8)
  (Bits, node_type, 16, 8)
  (Bits, port_count, 24, 8)
  (Bits64, system_image_guid, 32)
  (Bits64, node_guid, 96)
  (Bits64, port_guid, 160)
  (Bits, partition_cap, 224, 16)
  (Bits, device_id, 240, 16)
  (Bits, revision, 256, 32)
  (Bits, local_port, 288, 8)
  (Bits, vendor_id, 296, 24));

RDMADEV_LAYOUT(PortInfo, 512,
  (Bits64, m_key, 0)
  (Bits64, gid_prefix, 64)
  (Bits, lid, 128, 16)
  (Bits, sm_lid, 144, 16)
  (Bits, capability_mask, 160, 32)
  (Bits, m_key_lease_period, 208, 16)
  (Bits, local_port, 224, 8)
  (Bits, width_enabled, 232, 8)
  (Bits, width_supported, 240, 8)
  (Bits, width_active, 248, 8)
  (Bits, speed_supported, 256, 4)
  (Bits, state, 260, 4)
  (Bits, phys_state, 264, 4)
  (Bits, link_down_default_state, 268, 4)
  (Bits, m_key_protection, 272, 2)
  (Bits, lmc, 277, 3)
  (Bits, speed_active, 280, 4)
  (Bits, speed_enabled, 284, 4)
  (Bits, neighbour_mtu, 288, 4)
  (Bits, sm_sl, 292, 4)
  (Bits, vl_cap, 296, 4)
  (Bits, vl_high_limit, 304, 8)
  (Bits, vl_arbitration_high_cap, 312, 8)
  (Bits, vl_arbitration_low_cap, 320, 8)
  (Bits, mtu_cap, 332, 4)
  (Bits, operational_vls, 344, 4)
  (Bits, m_key_violations, 352, 16)
  (Bits, pkey_violations, 368, 16)
  (Bits, qkey_violations, 384, 16)
  (Bits, guid_cap, 400, 8)
  (Bits, client_reregister, 408, 1)
  (Bits, subnet_timeout, 411, 5)
  (Bits, response_time, 419, 5)
  (Bits, phy_error_threshold, 424, 4)
  (Bits, overrun_threshold, 428, 4)
  (Bits, extended_speed_active, 496, 4)
  (Bits, extended_speed_supported, 500, 4)
  (Bits, extended_speed_enabled, 507, 5));

// As a time of 4.096 us * 2^n.
inline constexpr uint32_t about_a_second = 18;

// In PortInfo's encodings. To set 0 is to leave the state as it is.
namespace port_state {
inline constexpr uint32_t down = 1;
inline constexpr uint32_t init = 2;
inline constexpr uint32_t armed = 3;
inline constexpr uint32_t active = 4;
}  // namespace port_state

namespace physical_state {
inline constexpr uint32_t polling = 2;
inline constexpr uint32_t disabled = 3;
inline constexpr uint32_t link_up = 5;
}  // namespace physical_state

RDMADEV_LAYOUT(SwitchInfo, 160,
  (Bits, linear_table_cap, 0, 16)
  (Bits, linear_table_top, 48, 16)
  (Bits, life_time, 88, 5)
  (Bits, port_state_change, 93, 1)
  (Bits, sl_to_vl_for_all_ports, 95, 1));

RDMADEV_LAYOUT(Notice, 512,
  (Bits, is_generic, 0, 1)
  (Bits, type, 1, 7)
  (Bits, producer, 8, 24)
  (Bits, trap_number, 32, 16)
  (Bits, issuer_lid, 48, 16)
  (Bits, switch_lid, 80, 16));  // in trap 128

// Performance management's attributes lie this far into the MAD.
inline constexpr size_t performance_data_offset = 64;

RDMADEV_LAYOUT(ClassPortInfo, 576,
  (Bits, base_version, 0, 8)
  (Bits, class_version, 8, 8)
  (Bits, capability_mask, 16, 16)
  (Bits, response_time, 59, 5));

RDMADEV_LAYOUT(PmaCounters, 352,
  (Bits, port_select, 8, 8)
  (Bits, counter_select, 16, 16)
  (Bits, receive_errors, 64, 16)
  (Bits, transmit_words, 192, 32)
  (Bits, receive_words, 224, 32)
  (Bits, transmit_packets, 256, 32)
  (Bits, receive_packets, 288, 32));

RDMADEV_LAYOUT(PmaCountersExtended, 576,
  (Bits, port_select, 8, 8)
  (Bits, counter_select, 16, 16)
  (Bits64, transmit_words, 64)
  (Bits64, receive_words, 128)
  (Bits64, transmit_packets, 192)
  (Bits64, receive_packets, 256)
  (Bits64, unicast_transmit_packets, 320)
  (Bits64, unicast_receive_packets, 384));

RDMADEV_LAYOUT(PathRecord, 512,
  (Bytes, dgid, 64, 128)
  (Bytes, sgid, 192, 128)
  (Bits, dlid, 320, 16)
  (Bits, slid, 336, 16)
  (Bits, flow_label, 356, 20)
  (Bits, hop_limit, 376, 8)
  (Bits, traffic_class, 384, 8)
  (Bits, reversible, 392, 1)
  (Bits, path_count, 393, 7)
  (Bits, pkey, 400, 16)
  (Bits, sl, 428, 4)
  (Bits, mtu, 434, 6)
  (Bits, rate, 442, 6)
  (Bits, packet_life_time, 450, 6));

// The SA's component mask, for a PathRecord.
namespace path_component {
inline constexpr uint64_t dgid = 1 << 2;
inline constexpr uint64_t sgid = 1 << 3;
inline constexpr uint64_t reversible = 1 << 11;
inline constexpr uint64_t path_count = 1 << 12;
}  // namespace path_component

// A PKeyTable or GUIDInfo attribute is one block of its table.
inline constexpr size_t pkeys_per_block = 32;
inline constexpr size_t guids_per_block = 8;

}  // namespace rdmadev::wire
