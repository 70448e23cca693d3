// Light L2: plain rings of frames, which carry QP1.
#pragma once

#include <cstdint>

#include "pmd/qedr/hw/layout.hpp"

namespace rdmadev::qedr::hw {

RDMADEV_NAMED_ENUM(CoreRamrod, uint8_t,
  (rx_queue_start, 1) (tx_queue_start, 2) (rx_queue_stop, 3) (tx_queue_stop, 4)
  (rx_queue_flush, 5));
RDMADEV_NAMED_ENUM(CoreEvent, uint8_t,
  (tx_queue_start, 0) (tx_queue_stop, 1) (rx_queue_start, 2) (rx_queue_stop, 3)
  (rx_queue_flush, 4));

// Queues below this number have their producers at ll2_rx_producers; the rest use a doorbell.
inline constexpr uint32_t ll2_ram_queues = 32;

// Each page of descriptors ends with an element that holds the next page's IOVA, and which the
// producer counts too. The CQEs' pages are in a PBL.
RDMADEV_LITTLE_LAYOUT(Ll2RxStart, at(0x28),
  (Bits64, bd_base, at(0x0))
  (Bits64, cqe_pbl_addr, at(0x8))
  (Bits, mtu, at(0x10), 16)
  (Bits, sb_id, at(0x12), 16)
  (Bits, sb_index, at(0x14), 8)
  (Bits, complete_cqe_flg, at(0x15), 8)
  (Bits, complete_event_flg, at(0x16), 8)
  (Bits, drop_ttl0_flg, at(0x17), 8)
  (Bits, num_of_pbl_pages, at(0x18), 16)
  (Bits, inner_vlan_stripping_en, at(0x1a), 8)
  (Bits, report_outer_vlan, at(0x1b), 8)
  (Bits, queue_id, at(0x1c), 8)
  (Bits, main_func_queue, at(0x1d), 8)
  (Bits, mf_si_bcast_accept_all, at(0x1e), 8)
  (Bits, mf_si_mcast_accept_all, at(0x1f), 8)
  (Bits, packet_too_big, at(0x20), 2)
  (Bits, no_buff, at(0x20, 2), 2)
  (Bits, gsi_offload_flag, at(0x21), 8)
  (Bits, zero_prod_flg, at(0x24), 8));

RDMADEV_LITTLE_LAYOUT(Ll2RxStop, at(0x8),
  (Bits, complete_cqe_flg, at(0x0), 8)
  (Bits, complete_event_flg, at(0x1), 8)
  (Bits, queue_id, at(0x2), 8));

RDMADEV_LITTLE_LAYOUT(Ll2TxStart, at(0x20),
  (Bits64, pbl_base_addr, at(0x0))
  (Bits, mtu, at(0x8), 16)
  (Bits, sb_id, at(0xa), 16)
  (Bits, sb_index, at(0xc), 8)
  (Bits, stats_en, at(0xd), 8)
  (Bits, stats_id, at(0xe), 8)
  (Bits, conn_type, at(0xf), 8)
  (Bits, pbl_size, at(0x10), 16)
  (Bits, qm_pq_id, at(0x12), 16)
  (Bits, gsi_offload_flag, at(0x14), 8));

struct RxProducers {
  uint16_t bd_prod;
  uint16_t cqe_prod;
};
static_assert(sizeof(RxProducers) == 4);

RDMADEV_LITTLE_LAYOUT(Ll2RxBd, at(0x10),
  (Bits64, addr, at(0x0))
  (Bits, buff_length, at(0x8), 16));

RDMADEV_NAMED_ENUM(Ll2CqeType, uint8_t, (regular, 1) (gsi_offload, 2) (slow_path, 3));

// The buffer gets 40 bytes of GRH, or an IPv4 header in their second half, and then the MAD.
RDMADEV_LITTLE_LAYOUT(GsiCqe, at(0x20),
  (Bits, type, at(0x0), 8)
  (Bits, data_length_error, at(0x1), 8)
  (Bits, l3type, at(0x2), 2)
  (Bits, l4protocol, at(0x2, 2), 2)
  (Bits, tag8021qexist, at(0x2, 5), 1)
  (Bits, data_length, at(0x4), 16)
  (Bits, vlan, at(0x6), 16)
  (Bits, src_mac_addrhi, at(0x8), 32)
  (Bits, src_mac_addrlo, at(0xc), 16)
  (Bits, qp_id, at(0xe), 16)
  (Bits, src_qp, at(0x10), 32));

RDMADEV_NAMED_ENUM(Ll2TxDestination, uint8_t, (nw, 0) (lb, 1) (drop, 3));

// All but addr and nbytes count in a frame's first descriptor only. roce_flav is 1 for RoCE v2.
// With gsi_offload_flag the card appends the ICRC.
RDMADEV_LITTLE_LAYOUT(Ll2TxBd, at(0x10),
  (Bits64, addr, at(0x0))
  (Bits, nbytes, at(0x8), 16)
  (Bits, nw_vlan_or_lb_echo, at(0xa), 16)
  (Bits, vlan_insertion, at(0xc, 1), 1)
  (Bits, start_bd, at(0xc, 2), 1)
  (Bits, ip_csum, at(0xc, 3), 1)
  (Bits, l4_csum, at(0xc, 4), 1)
  (Bits, nbds, at(0xd), 4)
  (Bits, roce_flav, at(0xd, 4), 1)
  (Bits, ip_len, at(0xd, 5), 1)
  (Bits, l4_hdr_offset_w, at(0xe), 14)
  (Bits, tx_dst, at(0xf, 6), 2));

}  // namespace rdmadev::qedr::hw
