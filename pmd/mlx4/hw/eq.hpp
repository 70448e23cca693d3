// Event queues and their entries.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::mlx4::hw {

// MAP_EQ's parameter has bit n set for type n, and its modifier is the EQ's number.
RDMADEV_NAMED_ENUM(EventType, uint8_t,
  (comp, 0x0)
  (path_mig, 0x1)
  (comm_est, 0x2)
  (sq_drained, 0x3)
  (cq_error, 0x4)
  (wq_catas_error, 0x5)
  (path_mig_failed, 0x7)
  (local_catas_error, 0x8)
  (port_change, 0x9)
  (cmd, 0xa)
  (eq_overflow, 0xf)
  (wq_inval_req_error, 0x10)
  (wq_access_error, 0x11)
  (srq_catas_error, 0x12)
  (srq_last_wqe, 0x13)
  (srq_limit, 0x14)
  (fatal_warning, 0x1b)
  (port_mng_chg_event, 0x1d));

inline constexpr uint32_t map_eq_unmap = 1U << 31;

RDMADEV_NAMED_ENUM(PortChangeSubtype, uint8_t,
  (down, 1)
  (active, 4));

RDMADEV_NAMED_ENUM(CqErrorSyndrome, uint8_t,
  (overrun, 1)
  (access_violation, 2));

// The type tells which fields apply. `number` is that of a CQ, QP or SRQ. The card writes `owner`
// as 0 on its first pass over the queue, 1 on the next, and so on. A 64-byte entry has this as its
// second half.
RDMADEV_LAYOUT(Eqe, 0x20 * 8,
  (Bits, type, 0x01 * 8, 8)
  (Bits, subtype, 0x03 * 8, 8)
  (Bits, number, 0x05 * 8, 24)
  (Bits, cmd_token, 0x06 * 8, 16)
  (Bits, port, 0x0c * 8, 4)
  (Bits, cq_err_syndrome, 0x0f * 8, 8)
  (Bits, cmd_status, 0x0f * 8, 8)
  (Bits64, cmd_out_param, 0x10 * 8)
  (Bits, owner, 0x1f * 8, 1));

// Room beyond the events that can be pending, since the consumer index is reported late.
inline constexpr uint32_t spare_eqes = 128;

RDMADEV_NAMED_ENUM(EqStatus, uint8_t,
  (ok, 0)
  (write_fail, 10));

RDMADEV_NAMED_ENUM(EqState, uint8_t,
  (armed, 9)
  (fired, 10)
  (always_armed, 11));

// log_page_size is relative to 4 KiB. The MTT address counts bytes from the table's start.
RDMADEV_LAYOUT(EqContext, 0x40 * 8,
  (Bits, status, 0x00 * 8, 4)
  (Bits, ec, 0x01 * 8 + 5, 1)
  (Bits, oi, 0x01 * 8 + 6, 1)
  (Bits, state, 0x02 * 8 + 4, 4)
  (Bits, page_offset, 0x0a * 8, 16)
  (Bits, log_eq_size, 0x0c * 8, 8)
  (Bits, intr, 0x17 * 8, 8)
  (Bits, log_page_size, 0x18 * 8, 8)
  (Bits, mtt_base_addr_h, 0x1b * 8, 8)
  (Bits, mtt_base_addr_l, 0x1c * 8, 32)
  (Bits, consumer_index, 0x28 * 8, 32)
  (Bits, producer_index, 0x2c * 8, 32));

// The first UARs hold the doorbells of four EQs each. A doorbell is 32 bits: the low 24 of the
// consumer index, and a request for an interrupt.
inline constexpr uint32_t eq_uars = 128;
inline constexpr uint32_t eqs_per_uar = 4;
inline constexpr uint32_t eq_doorbell_offset = 0x800;
inline constexpr uint32_t eq_doorbell_stride = 8;
inline constexpr uint32_t eq_doorbell_arm = 1U << 31;

}  // namespace rdmadev::mlx4::hw
