// An Ethernet vport, its filters and its queues.
#pragma once

#include <array>
#include <cstdint>

#include "pmd/qedr/hw/layout.hpp"

namespace rdmadev::qedr::hw {

RDMADEV_NAMED_ENUM(EthRamrod, uint8_t,
  (vport_start, 1) (vport_update, 2) (vport_stop, 3) (rx_queue_start, 4) (rx_queue_stop, 5)
  (tx_queue_start, 6) (tx_queue_stop, 7) (filters_update, 8) (rx_queue_update, 9));
RDMADEV_NAMED_ENUM(EthEvent, uint8_t,
  (vport_start, 1) (vport_update, 2) (vport_stop, 3) (tx_queue_start, 4) (tx_queue_stop, 5)
  (rx_queue_start, 6) (rx_queue_update, 7) (rx_queue_stop, 8) (filters_update, 9));

// Bits of rx_mode.
namespace rx_mode {
inline constexpr uint16_t ucast_drop_all = 0x01;
inline constexpr uint16_t ucast_accept_all = 0x02;
inline constexpr uint16_t ucast_accept_unmatched = 0x04;
inline constexpr uint16_t mcast_drop_all = 0x08;
inline constexpr uint16_t mcast_accept_all = 0x10;
inline constexpr uint16_t bcast_accept_all = 0x20;
}  // namespace rx_mode

namespace tx_mode {
inline constexpr uint16_t bcast_accept_all = 0x10;
}  // namespace tx_mode

RDMADEV_LITTLE_LAYOUT(VportStart, at(0x48),
  (Bits, vport_id, at(0x0), 8)
  (Bits, sw_fid, at(0x1), 8)
  (Bits, mtu, at(0x2), 16)
  (Bits, drop_ttl0_en, at(0x4), 8)
  (Bits, inner_vlan_removal_en, at(0x5), 8)
  (Bits, rx_mode, at(0x6), 16)
  (Bits, tx_mode, at(0x8), 16)
  (Bits, tx_switching_en, at(0x1c), 8)
  (Bits, untagged, at(0x21), 8)
  (Bits, zero_placement_offset, at(0x24), 8));

// The low byte of a CRC-32C that takes each byte from its lowest bit, but is not itself reflected,
// over the MAC and two zeros.
constexpr uint8_t multicast_bin(const std::array<uint8_t, 6>& mac) {
  uint32_t crc = 0;
  for (unsigned bit = 0; bit < 64; ++bit) {
    const uint32_t input = bit / 8 < mac.size() ? mac[bit / 8] >> bit % 8 & 1 : 0;
    crc = crc << 1 ^ (crc >> 31 != input ? 0x1edc6f41 : 0);
  }
  return static_cast<uint8_t>(crc);
}

// approx_mcast has a bit for each multicast_bin.
RDMADEV_LITTLE_LAYOUT(VportUpdate, at(0x1b8),
  (Bits, vport_id, at(0x0), 8)
  (Bits, update_rx_active_flg, at(0x1), 8)
  (Bits, rx_active_flg, at(0x2), 8)
  (Bits, update_tx_active_flg, at(0x3), 8)
  (Bits, tx_active_flg, at(0x4), 8)
  (Bits, update_rx_mode_flg, at(0x5), 8)
  (Bits, update_tx_mode_flg, at(0x6), 8)
  (Bits, update_approx_mcast_flg, at(0x7), 8)
  (Bits, update_rss_flg, at(0x8), 8)
  (Bits, update_inner_vlan_removal_en_flg, at(0x9), 8)
  (Bits, inner_vlan_removal_en, at(0xa), 8)
  (Bits, update_accept_any_vlan_flg, at(0x18), 8)
  (Bits, accept_any_vlan, at(0x19), 8)
  (Bits, update_mtu_flg, at(0x1b), 8)
  (Bits, mtu, at(0x1c), 16)
  (Bits, rx_mode, at(0x30), 16)
  (Bits, tx_mode, at(0x32), 16)
  (Bytes, approx_mcast, at(0x50), 256));

RDMADEV_LITTLE_LAYOUT(VportStop, at(0x8),
  (Bits, vport_id, at(0x0), 8));

RDMADEV_NAMED_ENUM(FilterType, uint8_t, (mac, 1) (vlan, 2));
RDMADEV_NAMED_ENUM(FilterAction, uint8_t, (remove, 1) (add, 2) (remove_all, 3));

RDMADEV_LITTLE_LAYOUT(FilterCommand, at(0x10),
  (Bits, type, at(0x0), 8)
  (Bits, vport_id, at(0x1), 8)
  (Bits, action, at(0x2), 8)
  (Bits, mac_lsb, at(0x8), 16)
  (Bits, mac_mid, at(0xa), 16)
  (Bits, mac_msb, at(0xc), 16)
  (Bits, vlan_id, at(0xe), 16));

inline constexpr uint32_t max_filter_commands = 10;

RDMADEV_LITTLE_LAYOUT(FiltersUpdate, at(0xa8),
  (Bits, rx, at(0x0), 8)
  (Bits, tx, at(0x1), 8)
  (Bits, cmd_cnt, at(0x2), 8)
  (Bits, assert_on_error, at(0x3), 8)
  (Part<FilterCommand>, filter_cmds, at(0x8)));

// A descriptor is a buffer's IOVA. Each page of them ends with two elements that hold the next
// page's. The CQEs' pages are in a PBL.
RDMADEV_LITTLE_LAYOUT(EthRxStart, at(0x38),
  (Bits, rx_queue_id, at(0x0), 16)
  (Bits, num_of_pbl_pages, at(0x2), 16)
  (Bits, bd_max_bytes, at(0x4), 16)
  (Bits, sb_id, at(0x6), 16)
  (Bits, sb_index, at(0x8), 8)
  (Bits, vport_id, at(0x9), 8)
  (Bits, default_rss_queue_flg, at(0xa), 8)
  (Bits, complete_cqe_flg, at(0xb), 8)
  (Bits, complete_event_flg, at(0xc), 8)
  (Bits, stats_counter_id, at(0xd), 8)
  (Bits64, cqe_pbl_addr, at(0x20))
  (Bits64, bd_base, at(0x28)));

RDMADEV_LITTLE_LAYOUT(EthRxStop, at(0x8),
  (Bits, rx_queue_id, at(0x0), 16)
  (Bits, complete_cqe_flg, at(0x2), 8)
  (Bits, complete_event_flg, at(0x3), 8)
  (Bits, vport_id, at(0x4), 8));

RDMADEV_LITTLE_LAYOUT(EthTxStart, at(0x30),
  (Bits, sb_id, at(0x0), 16)
  (Bits, sb_index, at(0x2), 8)
  (Bits, vport_id, at(0x3), 8)
  (Bits, stats_counter_id, at(0x5), 8)
  (Bits, qm_pq_id, at(0x6), 16)
  (Bits, queue_zone_id, at(0x10), 16)
  (Bits, pbl_size, at(0x14), 16)
  (Bits, tx_queue_id, at(0x16), 16)
  (Bits, same_as_last_id, at(0x18), 16)
  (Bits64, pbl_base_addr, at(0x20)));

RDMADEV_NAMED_ENUM(EthCqeType, uint8_t, (regular, 1) (slow_path, 2));

RDMADEV_LITTLE_LAYOUT(EthRxCqe, at(0x20),
  (Bits, type, at(0x0), 8)
  (Bits, pkt_len, at(0x2), 16)
  (Bits, l3type, at(0x4), 2)
  (Bits, l4protocol, at(0x4, 2), 2)
  (Bits, tag8021qexist, at(0x4, 5), 1)
  (Bits, l4chksmwascalculated, at(0x4, 6), 1)
  (Bits, iphdrerror, at(0x5, 1), 1)
  (Bits, l4chksmerror, at(0x5, 2), 1)
  (Bits, vlan_tag, at(0x6), 16)
  (Bits, len_on_first_bd, at(0xc), 16)
  (Bits, placement_offset, at(0xe), 8)
  (Bits, bd_num, at(0x10), 8));

RDMADEV_LITTLE_LAYOUT(EthSlowPathCqe, at(0x20),
  (Bits, type, at(0x0), 8)
  (Bits, ramrod_cmd_id, at(0x1), 8)
  (Bits, error_flag, at(0x2), 8)
  (Bits, echo, at(0x1c), 16));

// A frame's first descriptor. The others have addr and nbytes.
RDMADEV_LITTLE_LAYOUT(EthTxBd, at(0x10),
  (Bits64, addr, at(0x0))
  (Bits, nbytes, at(0x8), 16)
  (Bits, vlan, at(0xa), 16)
  (Bits, nbds, at(0xc), 8)
  (Bits, start_bd, at(0xd), 1)
  (Bits, ip_csum, at(0xd, 2), 1)
  (Bits, l4_csum, at(0xd, 3), 1)
  (Bits, vlan_insertion, at(0xd, 4), 1)
  (Bits, lso, at(0xd, 5), 1)
  (Bits, pkt_len, at(0xe, 2), 14));

}  // namespace rdmadev::qedr::hw
