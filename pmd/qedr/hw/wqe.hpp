// Work requests and completions. A queue is a ring of 16-byte elements, and a WQE may span pages.
#pragma once

#include <array>
#include <cstdint>

#include "pmd/qedr/hw/layout.hpp"

namespace rdmadev::qedr::hw {

inline constexpr uint32_t wqe_element_size = 16;
inline constexpr uint32_t max_sges = 4;
inline constexpr uint32_t max_inline_data = 256;

RDMADEV_NAMED_ENUM(WqeType, uint8_t,
  (send, 0) (send_with_imm, 1) (send_with_invalidate, 2) (rdma_wr, 3) (rdma_wr_with_imm, 4)
  (rdma_rd, 5) (atomic_cmp_and_swap, 6) (atomic_add, 7) (local_invalidate, 8) (fast_mr, 9));

namespace wqe_flag {
inline constexpr uint8_t comp = 0x01;
inline constexpr uint8_t rd_fence = 0x02;
inline constexpr uint8_t inv_fence = 0x04;
inline constexpr uint8_t se = 0x08;
inline constexpr uint8_t inline_data = 0x10;
inline constexpr uint8_t read_inv = 0x40;
}  // namespace wqe_flag

// A send WQE's first element. After it come:
//   a SEND: an unused element, then the data;
//   a WRITE or READ: a RemoteElement, then the data;
//   an atomic: a RemoteElement, an AtomicElement and one SqSge;
//   a fast registration: a FastMrElement;   an invalidation: nothing.
// Data is SqSges, or else inline, with the bytes of every 8 reversed.
struct WqeHeader {
  uint32_t imm_data;  // as a number; or the key that a SEND invalidates; or an address's low half
  uint32_t length;    // or the high half of a fast registration's address
  uint32_t l_key;     // to register or invalidate
  WqeType req_type;
  uint8_t flags;
  uint8_t wqe_size;  // in elements
  uint8_t prev_wqe_size;
};
static_assert(sizeof(WqeHeader) == wqe_element_size);

struct RemoteElement {
  uint64_t remote_va;
  uint32_t r_key;
  uint32_t reserved;
};
static_assert(sizeof(RemoteElement) == wqe_element_size);

struct AtomicElement {
  uint64_t cmp_data;
  uint64_t swap_data;  // or what is added
};
static_assert(sizeof(AtomicElement) == wqe_element_size);

// The PBL has as many levels, and tables as large, as when its task was registered.
RDMADEV_LITTLE_LAYOUT(FastMrElement, at(0x10),
  (Bits, page_size_log, at(0x0), 5)
  (Bits, zero_based, at(0x0, 5), 1)
  (Bits, bind_en, at(0x0, 6), 1)
  (Bits, remote_read, at(0x1), 1)
  (Bits, remote_write, at(0x1, 1), 1)
  (Bits, enable_atomic, at(0x1, 2), 1)
  (Bits, local_read, at(0x1, 3), 1)
  (Bits, local_write, at(0x1, 4), 1)
  (Bits, length_hi, at(0x3), 8)
  (Bits, length_lo, at(0x4), 32)
  (Bits64, pbl_addr, at(0x8)));

struct [[gnu::packed]] SqSge {
  uint32_t length;
  uint64_t addr;
  uint32_t l_key;
};
static_assert(sizeof(SqSge) == wqe_element_size);

// In an RQ, `flags` has the key in 26 bits, and in a WQE's first element the count of SGEs above
// that. In an SRQ it is the whole key.
struct RqSge {
  uint64_t addr;
  uint32_t length;
  uint32_t flags;
};
static_assert(sizeof(RqSge) == wqe_element_size);

inline constexpr unsigned rq_sge_count_shift = 26;
inline constexpr uint32_t rq_sge_count_mask = 7;

struct SrqWqeHeader {
  uint64_t wr_id;
  uint8_t num_sges;
  std::array<uint8_t, 7> reserved;
};
static_assert(sizeof(SrqWqeHeader) == wqe_element_size);

// An SRQ has no doorbell: the firmware reads this from the host.
struct SrqProducers {
  uint32_t sge_prod;  // elements, headers too
  uint32_t wqe_prod;
};
static_assert(sizeof(SrqProducers) == 8);

RDMADEV_NAMED_ENUM(CqeType, uint8_t,
  (requester, 0) (responder_rq, 1) (responder_srq, 2) (invalid, 4));

RDMADEV_NAMED_ENUM(RequesterStatus, uint8_t,
  (ok, 0) (bad_response_err, 1) (local_length_err, 2) (local_qp_operation_err, 3)
  (local_protection_err, 4) (memory_mgt_operation_err, 5) (remote_invalid_request_err, 6)
  (remote_access_err, 7) (remote_operation_err, 8) (rnr_nak_retry_cnt_err, 9)
  (transport_retry_cnt_err, 0xa) (work_request_flushed_err, 0xb));

RDMADEV_NAMED_ENUM(ResponderStatus, uint8_t,
  (ok, 0) (local_access_err, 1) (local_length_err, 2) (local_qp_operation_err, 3)
  (local_protection_err, 4) (memory_mgt_operation_err, 5) (remote_invalid_request_err, 6)
  (work_request_flushed_err, 7));

namespace cqe_flag {
inline constexpr uint8_t toggle = 0x01;  // set on the ring's first lap
inline constexpr uint8_t inv = 0x08;
inline constexpr uint8_t imm = 0x10;
inline constexpr uint8_t rdma = 0x20;
}  // namespace cqe_flag
inline constexpr unsigned cqe_type_shift = 1;

// A requester's entry completes all WQEs up to sq_cons. With an error, the last of them has it
// and the others are good; with a flush, all are flushed. A responder's flush does the same up to
// rq_cons_or_srq_id.
struct Cqe {
  uint64_t srq_wr_id;  // a requester has sq_cons in the low 16 bits
  uint64_t qp_handle;
  uint32_t imm_data_or_inv_r_key;
  uint32_t length;
  uint32_t imm_data_hi;
  uint16_t rq_cons_or_srq_id;
  uint8_t flags;
  uint8_t status;

  uint16_t sq_cons() const { return static_cast<uint16_t>(srq_wr_id); }
  CqeType type() const { return static_cast<CqeType>(flags >> cqe_type_shift & 3); }
};
static_assert(sizeof(Cqe) == 32);

}  // namespace rdmadev::qedr::hw
