// The four kinds of shared receive queue: SRQ (ISSI 0), XRC SRQ, RMP and XRQ.
#pragma once

#include <cstdint>

#include "lib/base/layout.hpp"
#include "pmd/mlx5/hw/wq.hpp"

namespace rdmadev::mlx5::hw {

// The state of an SRQ, an XRC SRQ or an XRQ.
RDMADEV_NAMED_ENUM(SrqState, uint8_t, (good, 0) (error, 1));

// A WQE has 16 << log_rq_stride bytes and a page 4096 << log_page_size.
RDMADEV_LAYOUT(Srqc, 0x200,
  (Bits, state, 0x0, 4)
  (Bits, log_srq_size, 0x4, 4)
  (Bits, wq_signature, 0x20, 1)
  (Bits, rlky, 0x23, 1)
  (Bits, log_rq_stride, 0x25, 3)
  (Bits, xrcd, 0x28, 24)
  (Bits, page_offset, 0x40, 6)
  (Bits, cqn, 0x48, 24)
  (Bits, log_page_size, 0x82, 6)
  (Bits, pd, 0xc8, 24)
  (Bits, lwm, 0xe0, 16)
  (Bits, wqe_cnt, 0xf0, 16)
  (Bits64, dbr_addr, 0x140));

RDMADEV_LAYOUT(CreateSrqIn, 0x880,
  (Part<Srqc>, srq_context_entry, 0x80)
  (Bits64, pas, 0x880));
RDMADEV_LAYOUT(CreateSrqOut, 0x80,
  (Bits, srqn, 0x48, 24));
RDMADEV_LAYOUT(DestroySrqIn, 0x80,
  (Bits, srqn, 0x48, 24));
RDMADEV_LAYOUT(QuerySrqIn, 0x80,
  (Bits, srqn, 0x48, 24));
RDMADEV_LAYOUT(QuerySrqOut, 0x880,
  (Part<Srqc>, srq_context_entry, 0x80)
  (Bits64, pas, 0x880));

RDMADEV_LAYOUT(ArmRqIn, 0x80,
  (Bits, srq_number, 0x48, 24)
  (Bits, lwm, 0x70, 16));
RDMADEV_NAMED_ENUM(ArmRqMode, uint16_t, (srq, 1) (xrq, 2));

// db_record_addr_l holds bits 31 to 2 of the address.
RDMADEV_LAYOUT(XrcSrqc, 0x200,
  (Bits, state, 0x0, 4)
  (Bits, log_xrc_srq_size, 0x4, 4)
  (Bits, wq_signature, 0x20, 1)
  (Bits, rlky, 0x23, 1)
  (Bits, log_rq_stride, 0x25, 3)
  (Bits, xrcd, 0x28, 24)
  (Bits, page_offset, 0x40, 6)
  (Bits, cqn, 0x48, 24)
  (Bits, log_page_size, 0x82, 6)
  (Bits, user_index, 0x88, 24)
  (Bits, pd, 0xc8, 24)
  (Bits, lwm, 0xe0, 16)
  (Bits, wqe_cnt, 0xf0, 16)
  (Bits, db_record_addr_h, 0x140, 32)
  (Bits, db_record_addr_l, 0x160, 30));

RDMADEV_LAYOUT(CreateXrcSrqIn, 0x880,
  (Part<XrcSrqc>, xrc_srq_context_entry, 0x80)
  (Bits64, pas, 0x880));
RDMADEV_LAYOUT(CreateXrcSrqOut, 0x80,
  (Bits, xrc_srqn, 0x48, 24));
RDMADEV_LAYOUT(DestroyXrcSrqIn, 0x80,
  (Bits, xrc_srqn, 0x48, 24));
RDMADEV_LAYOUT(QueryXrcSrqIn, 0x80,
  (Bits, xrc_srqn, 0x48, 24));
RDMADEV_LAYOUT(QueryXrcSrqOut, 0x880,
  (Part<XrcSrqc>, xrc_srq_context_entry, 0x80)
  (Bits64, pas, 0x880));

RDMADEV_LAYOUT(ArmXrcSrqIn, 0x80,
  (Bits, xrc_srqn, 0x48, 24)
  (Bits, lwm, 0x70, 16));
inline constexpr uint16_t arm_xrc_srq_op_mod = 1;

RDMADEV_NAMED_ENUM(RmpState, uint8_t, (rdy, 1) (err, 3));

RDMADEV_LAYOUT(Rmpc, 0x780,
  (Bits, state, 0x8, 4)
  (Bits, basic_cyclic_rcv_wqe, 0x20, 1)
  (Part<Wq>, wq, 0x180));

RDMADEV_LAYOUT(CreateRmpIn, 0x880,
  (Part<Rmpc>, ctx, 0x100));
RDMADEV_LAYOUT(CreateRmpOut, 0x80,
  (Bits, rmpn, 0x48, 24));
RDMADEV_LAYOUT(DestroyRmpIn, 0x80,
  (Bits, rmpn, 0x48, 24));
RDMADEV_LAYOUT(QueryRmpIn, 0x80,
  (Bits, rmpn, 0x48, 24));
RDMADEV_LAYOUT(QueryRmpOut, 0x880,
  (Part<Rmpc>, rmp_context, 0x100));

RDMADEV_LAYOUT(RmpBitmask, 0x40,
  (Bits, lwm, 0x3f, 1));
RDMADEV_LAYOUT(ModifyRmpIn, 0x880,
  (Bits, rmp_state, 0x40, 4)
  (Bits, rmpn, 0x48, 24)
  (Part<RmpBitmask>, bitmask, 0x80)
  (Part<Rmpc>, ctx, 0x100));

RDMADEV_NAMED_ENUM(XrqTopology, uint8_t, (no_special_topology, 0) (tag_matching, 1));
inline constexpr uint32_t xrq_offload_rendezvous = 1;

RDMADEV_LAYOUT(TagMatchingTopologyContext, 0x80,
  (Bits, log_matching_list_sz, 0x0, 4)
  (Bits, append_next_index, 0x10, 16)
  (Bits, sw_phase_cnt, 0x20, 16)
  (Bits, hw_phase_cnt, 0x30, 16));

RDMADEV_LAYOUT(Xrqc, 0xa00,
  (Bits, state, 0x0, 4)
  (Bits, rlkey, 0x4, 1)
  (Bits, topology, 0x14, 4)
  (Bits, offload, 0x1c, 4)
  (Bits, user_index, 0x28, 24)
  (Bits, cqn, 0x48, 24)
  (Part<TagMatchingTopologyContext>, tag_matching_topology_context, 0x100)
  (Part<Wq>, wq, 0x400));

RDMADEV_LAYOUT(CreateXrqIn, 0xa80,
  (Part<Xrqc>, xrq_context, 0x80));
RDMADEV_LAYOUT(CreateXrqOut, 0x80,
  (Bits, xrqn, 0x48, 24));
RDMADEV_LAYOUT(DestroyXrqIn, 0x80,
  (Bits, xrqn, 0x48, 24));
RDMADEV_LAYOUT(QueryXrqIn, 0x80,
  (Bits, xrqn, 0x48, 24));
RDMADEV_LAYOUT(QueryXrqOut, 0xa80,
  (Part<Xrqc>, xrq_context, 0x80));

}  // namespace rdmadev::mlx5::hw
