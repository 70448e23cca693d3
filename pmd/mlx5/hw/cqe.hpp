// Completion queue entries.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "lib/base/layout.hpp"
#include "pmd/mlx5/hw/wqe.hpp"

namespace rdmadev::mlx5::hw {

RDMADEV_NAMED_ENUM(CqeOpcode, uint8_t,
  (req, 0) (resp_wr_imm, 1) (resp_send, 2) (resp_send_imm, 3) (resp_send_inv, 4) (resize_cq, 5)
  (no_packet, 6) (req_err, 13) (resp_err, 14) (invalid, 15));

RDMADEV_NAMED_ENUM(CqeSyndrome, uint8_t,
  (local_length_err, 0x01) (local_qp_op_err, 0x02) (local_prot_err, 0x04) (wr_flush_err, 0x05)
  (mw_bind_err, 0x06) (bad_resp_err, 0x10) (local_access_err, 0x11) (remote_inval_req_err, 0x12)
  (remote_access_err, 0x13) (remote_op_err, 0x14) (transport_retry_exc_err, 0x15)
  (rnr_retry_exc_err, 0x16) (remote_aborted_err, 0x22));

// Bits of op_own, below the opcode.
inline constexpr uint8_t cqe_owner = 1;
inline constexpr uint8_t cqe_solicited = 2;
inline constexpr uint8_t cqe_inline_scatter_32 = 4;  // the payload is the CQE's first 32 bytes
inline constexpr uint8_t cqe_inline_scatter_64 = 8;  // or the 64 bytes before it
inline constexpr unsigned cqe_opcode_shift = 4;

// Parts of flags_rqpn, above the sender's QP number. On RoCE the SL's place holds a CqeRoceType.
inline constexpr unsigned cqe_sl_shift = 24;
inline constexpr unsigned cqe_grh_shift = 28;  // two bits; 1: in the buffer's first 40 bytes
RDMADEV_NAMED_ENUM(CqeRoceType, uint8_t, (grh, 0) (ipv6, 1) (ipv4, 2));

// In l4_hdr_type_etc: vlan_info holds.
inline constexpr uint8_t cqe_has_vlan = 1;

inline constexpr uint8_t cqe_app_tag_matching = 1;

// Cqe::app_op. A matched message of several packets gives `consumed`, then `expected`.
RDMADEV_NAMED_ENUM(CqeTagOp, uint8_t,
  (consumed, 1) (expected, 2) (unexpected, 3) (no_tag, 4) (append, 5) (remove, 6) (noop, 7)
  (consumed_sw_rdnv, 9) (consumed_msg, 0xa) (consumed_msg_sw_rdnv, 0xb)
  (msg_completion_canceled, 0xc));

struct Cqe {
  std::array<uint8_t, 2> reserved0;
  Be16 wqe_id;
  std::array<uint8_t, 8> reserved4;
  Be32 rss_hash_result;
  uint8_t rss_hash_type;
  uint8_t ml_path;
  std::array<uint8_t, 2> reserved18;
  Be16 check_sum;
  Be16 slid;
  Be32 flags_rqpn;
  uint8_t hds_ip_ext;
  uint8_t l4_hdr_type_etc;
  Be16 vlan_info;
  Be32 srqn_uidx;  // the SRQ's number under CQE version 0, a user index under version 1
  Be32 imm_inval_pkey;
  uint8_t app;
  uint8_t app_op;
  Be16 app_info;  // the tag's entry
  Be32 byte_cnt;
  Be64 timestamp;
  Be32 sop_drop_qpn;  // a requester's WqeOpcode, then the QP's number
  Be16 wqe_counter;
  uint8_t signature;
  uint8_t op_own;

  CqeOpcode opcode() const { return static_cast<CqeOpcode>(op_own >> cqe_opcode_shift); }
  WqeOpcode wqe_opcode() const { return static_cast<WqeOpcode>(sop_drop_qpn >> 24); }
  uint32_t qpn() const { return sop_drop_qpn & 0xffffff; }
};
static_assert(sizeof(Cqe) == 64 && offsetof(Cqe, srqn_uidx) == 32);

// The form of req_err and resp_err.
struct ErrorCqe {
  std::array<uint8_t, 32> reserved0;
  Be32 srqn;
  std::array<uint8_t, 18> reserved1;
  uint8_t vendor_err_synd;
  CqeSyndrome syndrome;
  Be32 s_wqe_opcode_qpn;
  Be16 wqe_counter;
  uint8_t signature;
  uint8_t op_own;
};
static_assert(sizeof(ErrorCqe) == 64);

// Opens the CQE of a list operation. The one that reports a match opens with the TagHeader.
struct TagCqeHead {
  Be32 success;
  Be16 hw_phase_cnt;
  std::array<uint8_t, 10> reserved;
};
static_assert(sizeof(TagCqeHead) == 16);

inline constexpr uint32_t tag_cqe_success = 0x80000000;

}  // namespace rdmadev::mlx5::hw
