// Event queues and their entries.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::mlx5::hw {

RDMADEV_NAMED_ENUM(EventType, uint8_t,
  (comp, 0x0)
  (path_mig, 0x1)
  (comm_est, 0x2)
  (sq_drained, 0x3)
  (cq_error, 0x4)
  (wq_catas_error, 0x5)
  (path_mig_failed, 0x7)
  (internal_error, 0x8)
  (port_change, 0x9)
  (cmd, 0xa)
  (page_request, 0xb)
  (nic_vport_change, 0xd)
  (wq_inval_req_error, 0x10)
  (wq_access_error, 0x11)
  (srq_catas_error, 0x12)
  (srq_last_wqe, 0x13)
  (srq_rq_limit, 0x14)
  (xrq_error, 0x18));

RDMADEV_NAMED_ENUM(PortChangeSubtype, uint8_t,
  (down, 1)
  (active, 4)
  (initialized, 5)
  (lid, 6)
  (pkey, 7)
  (guid, 8)
  (client_rereg, 9));

RDMADEV_NAMED_ENUM(EventQueueType, uint8_t,
  (qp, 0)
  (rq, 1)
  (sq, 2));

RDMADEV_NAMED_ENUM(CqErrorSyndrome, uint8_t,
  (cq_overrun, 1)
  (cq_access_violation_error, 2));

struct EqeComp {
  std::array<Be32, 6> reserved;
  Be32 cqn;
};

// The number is the low 24 bits.
struct EqeQpSrq {
  std::array<Be32, 5> reserved1;
  EventQueueType type;
  std::array<uint8_t, 3> reserved2;
  Be32 qp_srq_n;
};

struct EqeCqErr {
  Be32 cqn;
  std::array<uint8_t, 7> reserved1;
  CqErrorSyndrome syndrome;
};

// The error's type is the top 8 bits.
struct EqeXrqErr {
  std::array<Be32, 5> reserved1;
  Be32 type_xrqn;
};

// The port's number is the top 4 bits.
struct EqePortState {
  std::array<uint8_t, 8> reserved0;
  uint8_t port;
};

// A bit for each command slot that has completed.
struct EqeCmd {
  Be32 vector;
};

// In ec_function: the pages are for a function of the embedded CPU.
inline constexpr uint16_t page_request_embedded_cpu = 0x8000;

// The count is signed: below zero, the firmware has pages to return.
struct EqePageReq {
  Be16 ec_function;
  Be16 func_id;
  Be32 num_pages;
};

union EventData {
  std::array<Be32, 7> raw;
  EqeComp comp;
  EqeQpSrq qp_srq;
  EqeCqErr cq_err;
  EqeXrqErr xrq_err;
  EqePortState port;
  EqeCmd cmd;
  EqePageReq req_pages;
};

// The device writes bit 0 of owner as 0 on its first pass over the queue, 1 on the next, and so on.
struct Eqe {
  uint8_t reserved0;
  EventType type;
  uint8_t reserved1;
  uint8_t sub_type;
  std::array<Be32, 7> reserved2;
  EventData data;
  Be16 reserved3;
  uint8_t signature;
  uint8_t owner;
};
static_assert(sizeof(Eqe) == 64);

// Room beyond the events that can be pending, since the consumer counter is reported late.
inline constexpr uint32_t spare_eqes = 128;

RDMADEV_NAMED_ENUM(EqStatus, uint8_t,
  (ok, 0x0)
  (eq_write_failure, 0xa));

RDMADEV_NAMED_ENUM(EqState, uint8_t,
  (armed, 0x9)
  (fired, 0xa));

// log_page_size is relative to 4 KiB, and page_offset counts 64ths of a page.
RDMADEV_LAYOUT(Eqc, 0x200,
  (Bits, status, 0x0, 4)
  (Bits, ec, 0xd, 1)
  (Bits, oi, 0xe, 1)
  (Bits, st, 0x14, 4)
  (Bits, page_offset, 0x54, 6)
  (Bits, log_eq_size, 0x63, 5)
  (Bits, uar_page, 0x68, 24)
  (Bits, intr, 0xb4, 12)
  (Bits, log_page_size, 0xc3, 5)
  (Bits, consumer_counter, 0x148, 24)
  (Bits, producer_counter, 0x168, 24));

// Bit n of event_bitmask subscribes to event type n. An EQ for completions subscribes to none.
RDMADEV_LAYOUT(CreateEqIn, 0x880,
  (Part<Eqc>, eq_context_entry, 0x80)
  (Bits64, event_bitmask, 0x2c0)
  (Bits64, pas, 0x880));

RDMADEV_LAYOUT(CreateEqOut, 0x80,
  (Bits, eq_number, 0x58, 8));

RDMADEV_LAYOUT(DestroyEqIn, 0x80,
  (Bits, eq_number, 0x58, 8));

RDMADEV_LAYOUT(QueryEqIn, 0x80,
  (Bits, eq_number, 0x58, 8));

RDMADEV_LAYOUT(QueryEqOut, 0x880,
  (Part<Eqc>, eq_context_entry, 0x80)
  (Bits64, event_bitmask, 0x2c0));

}  // namespace rdmadev::mlx5::hw
