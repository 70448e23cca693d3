// The RDMA ramrods, but for those of QPs. An event has its ramrod's number.
#pragma once

#include <cstdint>

#include "pmd/qedr/hw/layout.hpp"

namespace rdmadev::qedr::hw {

RDMADEV_NAMED_ENUM(RdmaRamrod, uint8_t,
  (func_init, 1) (func_close, 2) (register_mr, 3) (deregister_mr, 4) (create_cq, 5)
  (destroy_cq, 7) (create_srq, 8) (modify_srq, 9) (destroy_srq, 0xa) (create_qp, 0xd)
  (modify_qp, 0xe) (query_qp, 0xf) (destroy_qp, 0x10));

RDMADEV_NAMED_ENUM(RdmaReturn, uint8_t,
  (ok, 0) (register_mr_bad_state_err, 1) (deregister_mr_bad_state_err, 2) (resize_cq_err, 3)
  (nig_drain_req, 4) (general_err, 5));

RDMADEV_NAMED_ENUM(AsyncEvent, uint8_t,
  (comm_est, 1) (sq_drained, 2) (srq_limit, 3) (last_wqe_reached, 4) (cq_err, 5)
  (local_invalid_request_err, 6) (local_catastrophic_err, 7) (local_access_err, 8)
  (qp_catastrophic_err, 9) (cq_overflow_err, 0xa) (srq_empty, 0xb) (destroy_qp_done, 0xc));

// A notification queue is a ring of the handles of CQs that were armed and got an entry.
RDMADEV_LITTLE_LAYOUT(CnqParams, at(0x18),
  (Bits, sb_num, at(0x0), 16)
  (Bits, sb_index, at(0x2), 8)
  (Bits, num_pbl_pages, at(0x3), 8)
  (Bits64, pbl_base_addr, at(0x8))
  (Bits, queue_zone_num, at(0x10), 16));

inline constexpr uint32_t max_cnqs = 128;

RDMADEV_LITTLE_LAYOUT(FuncInit, at(0xc38),
  (Bits, cnq_start_offset, at(0x0), 8)
  (Bits, num_cnqs, at(0x1), 8)
  (Bits, cq_ring_mode, at(0x2), 8)
  (Bits, first_reg_srq_id, at(0x6), 16)
  (Bits, reg_srq_base_addr, at(0x8), 32)
  (Part<CnqParams>, cnq_params, at(0x28))
  (Bits, ll2_queue_id, at(0xc28), 8));

RDMADEV_LITTLE_LAYOUT(FuncClose, at(0x8),
  (Bits, cnq_start_offset, at(0x0), 8)
  (Bits, num_cnqs, at(0x1), 8));

// The ramrod's context is the CQ's. toggle_bit flips each time that the context is used again.
RDMADEV_LITTLE_LAYOUT(CreateCq, at(0x20),
  (Bits64, cq_handle, at(0x0))
  (Bits64, pbl_addr, at(0x8))
  (Bits, max_cqes, at(0x10), 32)
  (Bits, pbl_num_pages, at(0x14), 16)
  (Bits, dpi, at(0x16), 16)
  (Bits, is_two_level_pbl, at(0x18), 8)
  (Bits, cnq_id, at(0x19), 8)
  (Bits, pbl_log_page_size, at(0x1a), 8)
  (Bits, toggle_bit, at(0x1b), 8)
  (Bits, int_timeout, at(0x1c), 16));

// All that the ramrods take which destroy a CQ, or query or destroy half a QP.
RDMADEV_LITTLE_LAYOUT(OutputAddress, at(0x8),
  (Bits64, output_params_addr, at(0x0)));

RDMADEV_LITTLE_LAYOUT(DestroyCqOutput, at(0x8),
  (Bits, cnq_num, at(0x0), 16));

inline constexpr uint32_t max_tasks = 0x1ffff;

RDMADEV_NAMED_ENUM(TidType, uint8_t, (registered_mr, 0) (fmr, 1) (mw, 2));

// A key is (itid << 8) | key. Both page sizes are log2 less 12. With dma_mr, an address is an
// IOVA. A fast-registration task has phy_mr, and a PBL all the same.
RDMADEV_LITTLE_LAYOUT(RegisterTid, at(0x40),
  (Bits, page_size_log, at(0x0), 5)
  (Bits, two_level_pbl, at(0x0, 5), 1)
  (Bits, zero_based, at(0x0, 6), 1)
  (Bits, phy_mr, at(0x0, 7), 1)
  (Bits, remote_read, at(0x1), 1)
  (Bits, remote_write, at(0x1, 1), 1)
  (Bits, remote_atomic, at(0x1, 2), 1)
  (Bits, local_write, at(0x1, 3), 1)
  (Bits, local_read, at(0x1, 4), 1)
  (Bits, enable_mw_bind, at(0x1, 5), 1)
  (Bits, pbl_page_size_log, at(0x2), 5)
  (Bits, tid_type, at(0x2, 5), 3)
  (Bits, dma_mr, at(0x3), 1)
  (Bits, key, at(0x4), 8)
  (Bits, length_hi, at(0x5), 8)
  (Bits, pd, at(0x8), 16)
  (Bits, length_lo, at(0xc), 32)
  (Bits, itid, at(0x10), 32)
  (Bits64, va, at(0x18))
  (Bits64, pbl_base, at(0x20)));

RDMADEV_LITTLE_LAYOUT(DeregisterTid, at(0x8),
  (Bits, itid, at(0x0), 32));

RDMADEV_LITTLE_LAYOUT(CreateSrq, at(0x28),
  (Bits, xrc_flag, at(0x0), 1)
  (Bits64, pbl_base_addr, at(0x8))
  (Bits, pages_in_srq_pbl, at(0x10), 16)
  (Bits, pd_id, at(0x12), 16)
  (Bits, srq_idx, at(0x14), 16)
  (Bits, opaque_fid, at(0x16), 16)
  (Bits, page_size, at(0x18), 16)
  (Bits64, producers_addr, at(0x20)));

RDMADEV_LITTLE_LAYOUT(ModifySrq, at(0x8),
  (Bits, srq_idx, at(0x0), 16)
  (Bits, opaque_fid, at(0x2), 16)
  (Bits, wqe_limit, at(0x4), 32));

RDMADEV_LITTLE_LAYOUT(DestroySrq, at(0x8),
  (Bits, srq_idx, at(0x0), 16)
  (Bits, opaque_fid, at(0x2), 16));

}  // namespace rdmadev::qedr::hw
