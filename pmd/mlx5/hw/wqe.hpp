// Work queue entries: their segments, and the doorbell record that announces them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "lib/base/layout.hpp"

namespace rdmadev::mlx5::hw {

// A send WQE is up to 63 units of 16 bytes, and starts on a basic block of 64.
inline constexpr uint32_t wqe_unit_size = 16;
inline constexpr uint32_t wqe_block_size = 64;
inline constexpr uint32_t wqe_units_per_block = wqe_block_size / wqe_unit_size;
inline constexpr uint32_t wqe_max_units = 0x3f;

// Each counter has 16 bits. An SRQ's record is the first word alone.
struct QpDoorbellRecord {
  Be32 receive_counter;  // WQEs
  Be32 send_counter;     // basic blocks
};
static_assert(sizeof(QpDoorbellRecord) == 8);

RDMADEV_NAMED_ENUM(WqeOpcode, uint8_t,
  (nop, 0x00) (send_inval, 0x01) (rdma_write, 0x08) (rdma_write_imm, 0x09) (send, 0x0a)
  (send_imm, 0x0b) (lso, 0x0e) (rdma_read, 0x10) (atomic_cs, 0x11) (atomic_fa, 0x12) (umr, 0x25)
  (tag_matching, 0x28));

// Bits of ControlSegment::fm_ce_se.
namespace control {
inline constexpr uint8_t solicited = 1U << 1;
inline constexpr uint8_t cq_update = 2U << 2;
inline constexpr uint8_t cq_update_and_eqe = 3U << 2;
inline constexpr uint8_t completion_mask = 3U << 2;
// Waits for earlier UMRs.
inline constexpr uint8_t small_fence = 1U << 5;
// Waits for earlier READs and atomics.
inline constexpr uint8_t fence = 2U << 5;
inline constexpr uint8_t strong_ordering = 3U << 5;
// Both; this is what libmlx5 sets for IBV_SEND_FENCE.
inline constexpr uint8_t small_and_fence = 4U << 5;
inline constexpr uint8_t fence_mask = 7U << 5;
}  // namespace control

// Its first eight bytes are also the doorbell.
struct ControlSegment {
  Be32 opmod_idx_opcode;  // 8, 16 and 8 bits; the index counts basic blocks
  Be32 qpn_ds;            // 24 and 8 bits; ds counts units, this one too
  uint8_t signature;
  std::array<uint8_t, 2> reserved;
  uint8_t fm_ce_se;
  Be32 imm;  // immediate data, the key to invalidate, or the key that a UMR changes

  WqeOpcode opcode() const { return static_cast<WqeOpcode>(opmod_idx_opcode & 0xff); }
  uint16_t index() const { return static_cast<uint16_t>(opmod_idx_opcode >> 8); }
  uint8_t opmod() const { return static_cast<uint8_t>(opmod_idx_opcode >> 24); }
  uint32_t qpn() const { return qpn_ds >> 8; }
  uint32_t units() const { return qpn_ds & wqe_max_units; }
};
static_assert(sizeof(ControlSegment) == 16);

// A byte_count of 0 means 2 GiB, so leave empty elements out.
struct DataSegment {
  Be32 byte_count;
  Be32 lkey;
  Be64 addr;
};
static_assert(sizeof(DataSegment) == 16);

// The bytes follow at once, padded to a unit.
struct InlineSegment {
  Be32 byte_count;  // with inline_segment_flag
};
inline constexpr uint32_t inline_segment_flag = 0x80000000;
inline constexpr uint32_t inline_byte_count_mask = 0x3ff;

struct RemoteAddressSegment {
  Be64 raddr;
  Be32 rkey;
  Be32 reserved;
};
static_assert(sizeof(RemoteAddressSegment) == 16);

struct AtomicSegment {
  Be64 swap_add;
  Be64 compare;
};
static_assert(sizeof(AtomicSegment) == 16);

// Follows the control segment of every WQE of an XRC QP.
struct XrcSegment {
  Be32 xrc_srqn;
  std::array<uint8_t, 12> reserved;
};
static_assert(sizeof(XrcSegment) == 16);

// The datagram segment, which follows the control segment on UD, QP0 and QP1.
struct AddressVector {
  Be32 qkey;
  Be32 reserved;
  Be32 dqp_dct;          // the destination QP, with av_extended
  uint8_t stat_rate_sl;  // rate in the high half; on RoCE the priority is in bits 3:1
  uint8_t fl_mlid;
  Be16 rlid;  // on RoCEv2, the UDP source port
  std::array<uint8_t, 4> reserved0;
  std::array<uint8_t, 6> rmac;
  uint8_t tclass;
  uint8_t hop_limit;
  Be32 grh_gid_fl;  // av_grh, the source GID's index and a 20-bit flow label
  std::array<uint8_t, 16> rgid;
};
static_assert(sizeof(AddressVector) == 48);

// Without it the vector ends after its first 16 bytes.
inline constexpr uint32_t av_extended = 0x80000000;
inline constexpr uint32_t av_grh = 1U << 30;
inline constexpr unsigned av_gid_index_shift = 20;
inline constexpr uint8_t av_path_bits_mask = 0x7f;  // of fl_mlid

// Opens each WQE of a shared receive queue, which is a linked list.
struct SrqNextSegment {
  std::array<uint8_t, 2> reserved0;
  Be16 next_wqe_index;
  uint8_t signature;
  std::array<uint8_t, 11> reserved1;
};
static_assert(sizeof(SrqNextSegment) == 16);

RDMADEV_NAMED_ENUM(TagOpcode, uint8_t, (nop, 0) (append, 1) (remove, 2));
inline constexpr unsigned tag_opcode_shift = 4;
inline constexpr uint8_t tag_flag_sw_count = 1U << 6;
inline constexpr uint8_t tag_flag_cqe_request = 1U << 7;

// An append is followed by one data segment.
struct TagMatchingSegment {
  uint8_t opcode;  // TagOpcode << tag_opcode_shift
  uint8_t flags;
  Be16 index;  // remove: the entry; append: the entry that the next append will fill
  std::array<uint8_t, 2> reserved0;
  Be16 sw_cnt;
  std::array<uint8_t, 8> reserved1;
  Be64 append_tag;
  Be64 append_mask;
};
static_assert(sizeof(TagMatchingSegment) == 32);

RDMADEV_NAMED_ENUM(TagHeaderOpcode, uint8_t, (no_tag, 0) (rndv, 1) (fin, 2) (eager, 3));

// Opens the payload of a SEND to a tag-matching queue.
struct TagHeader {
  TagHeaderOpcode opcode;
  std::array<uint8_t, 3> reserved;
  Be32 app_ctx;
  Be64 tag;
};
static_assert(sizeof(TagHeader) == 16);

// Follows the tag header of a rendezvous request.
struct RendezvousHeader {
  Be64 va;
  Be32 rkey;
  Be32 len;
};
static_assert(sizeof(RendezvousHeader) == 16);

}  // namespace rdmadev::mlx5::hw
