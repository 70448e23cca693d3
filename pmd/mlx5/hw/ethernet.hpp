// Raw Ethernet queues, and the objects that join them to the port.
#pragma once

#include "lib/base/layout.hpp"
#include "pmd/mlx5/hw/wq.hpp"

namespace rdmadev::mlx5::hw {

// Who says how much of a frame must be inline in its WQE.
RDMADEV_NAMED_ENUM(CapInlineMode, uint8_t,
  (l2, 0)
  (vport_context, 1)
  (not_required, 2));

RDMADEV_LAYOUT(PerProtocolNetworkingOffloadCaps, 0x800,
  (Bits, csum_cap, 0x0, 1)
  (Bits, vlan_cap, 0x1, 1)
  (Bits, self_lb_en_modifiable, 0x8, 1)
  (Bits, max_lso_cap, 0xb, 5)
  (Bits, wqe_inline_mode, 0x12, 2)
  (Bits, rss_ind_tbl_cap, 0x14, 4)
  (Bits, cqe_checksum_full, 0x23, 1));

RDMADEV_LAYOUT(AllocTransportDomainOut, 0x80,
  (Bits, transport_domain, 0x48, 24));

RDMADEV_LAYOUT(DeallocTransportDomainIn, 0x80,
  (Bits, transport_domain, 0x48, 24));

RDMADEV_LAYOUT(Tisc, 0x500,
  (Bits, prio, 0xc, 4)
  (Bits, transport_domain, 0x128, 24));

RDMADEV_LAYOUT(CreateTisIn, 0x600,
  (Part<Tisc>, ctx, 0x100));

RDMADEV_LAYOUT(CreateTisOut, 0x80,
  (Bits, tisn, 0x48, 24));

RDMADEV_LAYOUT(DestroyTisIn, 0x80,
  (Bits, tisn, 0x48, 24));

// RQs have the same states.
RDMADEV_NAMED_ENUM(SqcState, uint8_t,
  (rst, 0)
  (rdy, 1)
  (err, 3));

RDMADEV_LAYOUT(Sqc, 0x780,
  (Bits, flush_in_error_en, 0x3, 1)
  (Bits, min_wqe_inline_mode, 0x5, 3)
  (Bits, state, 0x8, 4)
  (Bits, reg_umr, 0xc, 1)
  (Bits, ts_format, 0x1a, 2)
  (Bits, user_index, 0x28, 24)
  (Bits, cqn, 0x48, 24)
  (Bits, tis_lst_sz, 0x100, 16)
  (Bits, tis_num_0, 0x168, 24)
  (Part<Wq>, wq, 0x180));

RDMADEV_LAYOUT(CreateSqIn, 0x880,
  (Part<Sqc>, ctx, 0x100));

RDMADEV_LAYOUT(CreateSqOut, 0x80,
  (Bits, sqn, 0x48, 24));

RDMADEV_LAYOUT(ModifySqIn, 0x880,
  (Bits, sq_state, 0x40, 4)
  (Bits, sqn, 0x48, 24)
  (Bits64, modify_bitmask, 0x80)
  (Part<Sqc>, ctx, 0x100));

RDMADEV_LAYOUT(DestroySqIn, 0x80,
  (Bits, sqn, 0x48, 24));

RDMADEV_NAMED_ENUM(RqcMemRqType, uint8_t,
  (memory_rq_inline, 0)
  (memory_rq_rmp, 1));

// vsd leaves VLAN tags in the frames.
RDMADEV_LAYOUT(Rqc, 0x780,
  (Bits, scatter_fcs, 0x2, 1)
  (Bits, vsd, 0x3, 1)
  (Bits, mem_rq_type, 0x4, 4)
  (Bits, state, 0x8, 4)
  (Bits, flush_in_error_en, 0xd, 1)
  (Bits, ts_format, 0x1a, 2)
  (Bits, user_index, 0x28, 24)
  (Bits, cqn, 0x48, 24)
  (Bits, counter_set_id, 0x60, 8)
  (Part<Wq>, wq, 0x180));

RDMADEV_LAYOUT(CreateRqIn, 0x880,
  (Part<Rqc>, ctx, 0x100));

RDMADEV_LAYOUT(CreateRqOut, 0x80,
  (Bits, rqn, 0x48, 24));

inline constexpr uint64_t modify_rq_vsd = 1 << 1;

RDMADEV_LAYOUT(ModifyRqIn, 0x880,
  (Bits, rq_state, 0x40, 4)
  (Bits, rqn, 0x48, 24)
  (Bits64, modify_bitmask, 0x80)
  (Part<Rqc>, ctx, 0x100));

RDMADEV_LAYOUT(DestroyRqIn, 0x80,
  (Bits, rqn, 0x48, 24));

RDMADEV_LAYOUT(RqNum, 0x20,
  (Bits, rq_num, 0x8, 24));

RDMADEV_LAYOUT(Rqtc, 0x780,
  (Bits, rqt_max_size, 0xb0, 16)
  (Bits, rqt_actual_size, 0xd0, 16)
  (Part<RqNum>, rq_num, 0x780));

RDMADEV_LAYOUT(CreateRqtIn, 0x880,
  (Part<Rqtc>, rqt_context, 0x100));

RDMADEV_LAYOUT(CreateRqtOut, 0x80,
  (Bits, rqtn, 0x48, 24));

RDMADEV_LAYOUT(RqtBitmask, 0x40,
  (Bits, rqn_list, 0x3f, 1));

RDMADEV_LAYOUT(ModifyRqtIn, 0x880,
  (Bits, rqtn, 0x48, 24)
  (Part<RqtBitmask>, bitmask, 0x80)
  (Part<Rqtc>, ctx, 0x100));

RDMADEV_LAYOUT(DestroyRqtIn, 0x80,
  (Bits, rqtn, 0x48, 24));

RDMADEV_NAMED_ENUM(TircDispType, uint8_t,
  (direct, 0)
  (indirect, 1));

RDMADEV_NAMED_ENUM(RxHashFn, uint8_t,
  (none, 0)
  (inverted_xor8, 1)
  (toeplitz, 2));

// Bits of selected_fields.
inline constexpr uint32_t hash_field_sel_src_ip = 1 << 0;
inline constexpr uint32_t hash_field_sel_dst_ip = 1 << 1;
inline constexpr uint32_t hash_field_sel_l4_sport = 1 << 2;
inline constexpr uint32_t hash_field_sel_l4_dport = 1 << 3;

RDMADEV_LAYOUT(RxHashFieldSelect, 0x20,
  (Bits, l3_prot_type, 0x0, 1)
  (Bits, l4_prot_type, 0x1, 1)
  (Bits, selected_fields, 0x2, 30));

// Bits of self_lb_block. Despite its name, each lets in frames from the TIR's own transport domain.
inline constexpr uint32_t self_loopback_unicast = 1;
inline constexpr uint32_t self_loopback_multicast = 2;

RDMADEV_LAYOUT(Tirc, 0x780,
  (Bits, disp_type, 0x20, 4)
  (Bits, packet_merge_mask, 0x94, 4)
  (Bits, inline_rqn, 0xe8, 24)
  (Bits, rx_hash_symmetric, 0x100, 1)
  (Bits, indirect_table, 0x108, 24)
  (Bits, rx_hash_fn, 0x120, 4)
  (Bits, self_lb_block, 0x126, 2)
  (Bits, transport_domain, 0x128, 24)
  (Bytes, rx_hash_toeplitz_key, 0x140, 320)
  (Part<RxHashFieldSelect>, rx_hash_field_selector_outer, 0x280));

RDMADEV_LAYOUT(CreateTirIn, 0x880,
  (Part<Tirc>, ctx, 0x100));

RDMADEV_LAYOUT(CreateTirOut, 0x80,
  (Bits, tirn, 0x48, 24));

RDMADEV_LAYOUT(ModifyTirBitmask, 0x40,
  (Bits, self_lb_en, 0x3b, 1)
  (Bits, hash, 0x3d, 1)
  (Bits, packet_merge, 0x3f, 1));

RDMADEV_LAYOUT(ModifyTirIn, 0x880,
  (Bits, tirn, 0x48, 24)
  (Part<ModifyTirBitmask>, bitmask, 0x80)
  (Part<Tirc>, ctx, 0x100));

RDMADEV_LAYOUT(DestroyTirIn, 0x80,
  (Bits, tirn, 0x48, 24));

// Bits of cs_flags.
inline constexpr uint8_t eth_wqe_l3_csum = 1 << 6;
inline constexpr uint8_t eth_wqe_l4_csum = 1 << 7;

// Follows the control segment of an SQ's WQE. The frame's first inline_hdr_sz bytes start in its
// last two, and run on to a whole unit.
struct EthSegment {
  Be32 reserved0;
  uint8_t cs_flags;
  uint8_t reserved1;
  Be16 mss;
  Be32 reserved2;
  Be16 inline_hdr_sz;
  std::array<uint8_t, 2> inline_hdr_start;
};
static_assert(sizeof(EthSegment) == 16);

// Bits of a receive CQE's hds_ip_ext.
inline constexpr uint8_t cqe_l2_ok = 1 << 0;
inline constexpr uint8_t cqe_l3_ok = 1 << 1;
inline constexpr uint8_t cqe_l4_ok = 1 << 2;

// Parts of its l4_hdr_type_etc.
inline constexpr unsigned cqe_l3_hdr_type_shift = 2;
inline constexpr unsigned cqe_l4_hdr_type_shift = 4;

RDMADEV_NAMED_ENUM(CqeL3HdrType, uint8_t,
  (none, 0)
  (ipv6, 1)
  (ipv4, 2));

RDMADEV_NAMED_ENUM(CqeL4HdrType, uint8_t,
  (none, 0)
  (tcp_no_ack, 1)
  (udp, 2)
  (tcp_ack_no_data, 3)
  (tcp_ack_and_data, 4));

}  // namespace rdmadev::mlx5::hw
