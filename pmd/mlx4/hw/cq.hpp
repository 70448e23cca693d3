// Completion queues: the context, the doorbell record and the entries.
#pragma once

#include <array>
#include <cstdint>

#include "lib/base/layout.hpp"

namespace rdmadev::mlx4::hw {

RDMADEV_NAMED_ENUM(CqStatus, uint8_t, (ok, 0) (overflow, 9) (write_fail, 0xa));
RDMADEV_NAMED_ENUM(CqArmState, uint8_t, (armed_solicited, 6) (armed, 9) (fired, 0xa));

RDMADEV_LAYOUT(CqContext, 0x200,
  (Bits, status, 0x0, 4)
  (Bits, timestamp_en, 0xc, 1)
  (Bits, cc, 0xd, 1)
  (Bits, oi, 0xe, 1)
  (Bits, st, 0x14, 4)
  (Bits, page_offset, 0x50, 16)
  (Bits, log_size, 0x63, 5)
  (Bits, usr_page, 0x68, 24)
  (Bits, cq_period, 0x80, 16)
  (Bits, cq_max_count, 0x90, 16)
  (Bits, comp_eqn, 0xb8, 8)
  (Bits, log_page_size, 0xc2, 6)
  (Bits, mtt_base_addr_h, 0xd8, 8)
  (Bits, mtt_base_addr_l, 0xe0, 32)
  (Bits, last_notified_index, 0x108, 24)
  (Bits, solicit_producer_index, 0x128, 24)
  (Bits, consumer_index, 0x148, 24)
  (Bits, producer_index, 0x168, 24)
  (Bits64, db_rec_addr, 0x1c0));

// MODIFY_CQ's op modifier.
RDMADEV_NAMED_ENUM(ModifyCqMode, uint8_t, (resize, 0) (moderation, 1));

// SW2HW_CQ's op modifier 1 says that the driver has filled the ring with this byte. Under 0 the
// firmware marks the entries as its own.
inline constexpr uint8_t cq_initialised_by_driver = 1;
inline constexpr uint8_t cqe_initial_byte = 0xcc;

inline constexpr uint32_t cq_counter_mask = 0xffffff;

struct CqDoorbellRecord {
  Be32 consumer_index;
  Be32 arm;  // the sequence number, a CqArmCommand and the consumer index: 4, 4 and 24 bits
};
static_assert(sizeof(CqDoorbellRecord) == 8);

// One 64-bit store to the UAR, after the record holds the arm word.
struct CqArmDoorbell {
  Be32 sequence_command_cqn;
  Be32 consumer_index;
};
static_assert(sizeof(CqArmDoorbell) == 8);

RDMADEV_NAMED_ENUM(CqArmCommand, uint8_t, (solicited, 1) (next, 2));
inline constexpr unsigned cq_arm_command_shift = 24;
inline constexpr unsigned cq_arm_sequence_shift = 28;

// Parts of owner_sr_opcode. Software owns entry n when the owner bit equals n's lap, modulo 2. A
// send's opcode is its WqeOpcode.
inline constexpr uint8_t cqe_owner = 0x80;
inline constexpr uint8_t cqe_is_send = 0x40;
inline constexpr uint8_t cqe_opcode_mask = 0x1f;

// `error` comes with or without cqe_is_send.
RDMADEV_NAMED_ENUM(CqeOpcode, uint8_t,
  (rdma_write_imm, 0) (send, 1) (send_imm, 2) (send_inval, 3) (resize, 0x16) (error, 0x1e));

RDMADEV_NAMED_ENUM(CqeSyndrome, uint8_t,
  (local_length_err, 0x01) (local_qp_op_err, 0x02) (local_prot_err, 0x04) (wr_flush_err, 0x05)
  (mw_bind_err, 0x06) (bad_resp_err, 0x10) (local_access_err, 0x11) (remote_inval_req_err, 0x12)
  (remote_access_err, 0x13) (remote_op_err, 0x14) (transport_retry_exc_err, 0x15)
  (rnr_retry_exc_err, 0x16) (remote_aborted_err, 0x22));

inline constexpr uint32_t cqe_qpn_mask = 0xffffff;
// In vlan_my_qpn.
inline constexpr uint32_t cqe_cvlan_present = 1U << 29;
// In g_mlpath_rqpn.
inline constexpr uint32_t cqe_grh = 1U << 31;
inline constexpr unsigned cqe_path_bits_shift = 24;
// In sl_vid.
inline constexpr unsigned cqe_ib_sl_shift = 12;
inline constexpr unsigned cqe_priority_shift = 13;

// Bits of Cqe::status, for an Ethernet frame.
namespace cqe_status {
inline constexpr uint16_t ipv4 = 1U << 6;
inline constexpr uint16_t ipv6 = 1U << 8;
inline constexpr uint16_t tcp = 1U << 10;
inline constexpr uint16_t udp = 1U << 11;
inline constexpr uint16_t ipok = 1U << 12;
}  // namespace cqe_status

// In a 64-byte entry this is the second half.
struct Cqe {
  Be32 vlan_my_qpn;
  Be32 immed_rss_invalid;  // immediate data, the invalidated key, an RSS hash or a P_Key's index
  Be32 g_mlpath_rqpn;      // the sender's QP, or on an XRC target QP the SRQ
  Be16 sl_vid;
  Be16 rlid;  // on a RoCE QP, this and the next three members hold the sender's MAC
  Be16 status;
  uint8_t ipv6_ext_mask;
  uint8_t badfcs_enc;
  Be32 byte_cnt;
  Be16 wqe_index;  // the low bits of a send's counter, or the index of an SRQ's WQE
  Be16 checksum;
  std::array<uint8_t, 3> reserved;
  uint8_t owner_sr_opcode;

  uint32_t qpn() const { return vlan_my_qpn & cqe_qpn_mask; }
  uint32_t rqpn() const { return g_mlpath_rqpn & cqe_qpn_mask; }
  bool is_send() const { return (owner_sr_opcode & cqe_is_send) != 0; }
  uint8_t opcode() const { return owner_sr_opcode & cqe_opcode_mask; }
};
static_assert(sizeof(Cqe) == 32);

struct ErrorCqe {
  Be32 my_qpn;
  std::array<uint32_t, 5> reserved1;
  Be16 wqe_index;
  uint8_t vendor_err_syndrome;
  CqeSyndrome syndrome;
  std::array<uint8_t, 3> reserved2;
  uint8_t owner_sr_opcode;
};
static_assert(sizeof(ErrorCqe) == 32);

}  // namespace rdmadev::mlx4::hw
