// Work queue entries, and the rules that let the device read them before the doorbell.
#pragma once

#include <array>
#include <cstdint>

#include "lib/base/layout.hpp"

namespace rdmadev::mlx4::hw {

// A send WQE is up to 63 units of 16 bytes. The device fetches it in blocks of 64, at any time.
inline constexpr uint32_t wqe_unit_size = 16;
inline constexpr uint32_t wqe_block_size = 64;
inline constexpr uint32_t wqe_max_units = 0x3f;
inline constexpr uint32_t read_wqe_max_size = 512;

// It reads this far ahead. There, every block but a WQE's first must open with the stamp.
inline constexpr uint32_t send_prefetch_size = 2048;
inline constexpr uint32_t wqe_stamp = 0xffffffff;
constexpr uint32_t send_headroom(unsigned log_stride) {
  return (send_prefetch_size >> log_stride) + 1;
}

RDMADEV_NAMED_ENUM(WqeOpcode, uint8_t,
  (nop, 0x00) (send_inval, 0x01) (rdma_write, 0x08) (rdma_write_imm, 0x09) (send, 0x0a)
  (send_imm, 0x0b) (lso, 0x0e) (rdma_read, 0x10) (atomic_cs, 0x11) (atomic_fa, 0x12)
  (masked_atomic_cs, 0x14) (masked_atomic_fa, 0x15) (bind_mw, 0x18) (fmr, 0x19)
  (local_inval, 0x1b));

namespace control {
// In owner_opcode. The device owns WQE n when the owner bit equals n's lap, modulo 2.
inline constexpr uint32_t owner = 1U << 31;
inline constexpr uint32_t no_error_completion = 1U << 29;
inline constexpr uint32_t opcode_mask = 0x1f;
// In ins_vlan.
inline constexpr uint8_t insert_cvlan = 1U << 6;
// In fence_size: wait for earlier READs and atomics.
inline constexpr uint8_t fence = 1U << 6;
// In srcrb_flags.
inline constexpr uint32_t force_loopback = 1U << 0;
inline constexpr uint32_t solicited = 1U << 1;
inline constexpr uint32_t cq_update = 3U << 2;
inline constexpr uint32_t ip_checksum = 1U << 4;
inline constexpr uint32_t tcp_udp_checksum = 1U << 5;
inline constexpr uint32_t strong_order = 1U << 7;
inline constexpr unsigned xrc_srqn_shift = 8;
}  // namespace control

// A WQE that holds an Ethernet frame repeats the destination MAC in the first two bytes of
// srcrb_flags and in imm, for the embedded switch.
struct ControlSegment {
  Be32 owner_opcode;
  Be16 vlan_tag;
  uint8_t ins_vlan;
  uint8_t fence_size;  // the size counts units, this one too
  Be32 srcrb_flags;
  Be32 imm;  // immediate data, or the key that a SEND invalidates

  WqeOpcode opcode() const { return static_cast<WqeOpcode>(owner_opcode & control::opcode_mask); }
  uint32_t units() const { return fence_size & wqe_max_units; }
};
static_assert(sizeof(ControlSegment) == 16);

// The control segment of QP0 and QP1. The packet's headers follow as inline data, then the payload,
// then four inline bytes where the device puts the ICRC.
struct MlxSegment {
  Be32 owner_opcode;
  Be16 sched_prio;  // Ethernet: the priority, in the top 3 bits
  uint8_t reserved2;
  uint8_t size;
  Be32 flags;  // control::cq_update and force_loopback, and those below
  Be16 rlid;
  Be16 reserved3;
};
static_assert(sizeof(MlxSegment) == 16);

inline constexpr uint32_t mlx_vl15 = 1U << 17;
inline constexpr uint32_t mlx_slr = 1U << 16;  // keep the header's source LID
inline constexpr unsigned mlx_sl_shift = 8;
inline constexpr uint32_t mlx_icrc_size = 4;

// A byte_count of 0 means 2 GiB. An empty element is an empty inline segment.
struct DataSegment {
  Be32 byte_count;
  Be32 lkey;
  Be64 addr;
};
static_assert(sizeof(DataSegment) == 16);

// The bytes follow at once, and end within the block. The last is padded to a unit.
struct InlineSegment {
  Be32 byte_count;  // with inline_segment_flag
};
inline constexpr uint32_t inline_segment_flag = 0x80000000;

struct RemoteAddressSegment {
  Be64 raddr;
  Be32 rkey;
  Be32 reserved;
};
static_assert(sizeof(RemoteAddressSegment) == 16);

// A masked fetch-and-add has the bits that end its fields in `compare`.
struct AtomicSegment {
  Be64 swap_add;
  Be64 compare;
};
static_assert(sizeof(AtomicSegment) == 16);

// Of a masked compare-and-swap.
struct MaskedAtomicSegment {
  Be64 swap_add;
  Be64 compare;
  Be64 swap_add_mask;
  Be64 compare_mask;
};
static_assert(sizeof(MaskedAtomicSegment) == 32);

struct AddressVector {
  Be32 port_pd;  // the port in the top byte, then the domain
  uint8_t reserved1;
  uint8_t g_slid;  // av_grh and the path bits; on Ethernet the source MAC's index
  Be16 dlid;
  uint8_t reserved2;
  uint8_t gid_index;
  uint8_t stat_rate;
  uint8_t hop_limit;
  Be32 sl_tclass_flowlabel;  // 4, 8 and 20 bits; on Ethernet the priority is the top 3
  std::array<uint8_t, 16> dgid;
};
static_assert(sizeof(AddressVector) == 32);

inline constexpr uint32_t av_vlan_present = 1U << 29;
inline constexpr unsigned av_port_shift = 24;
inline constexpr uint8_t av_grh = 0x80;
inline constexpr unsigned av_ib_sl_shift = 28;
inline constexpr unsigned av_priority_shift = 29;
inline constexpr unsigned av_tclass_shift = 20;

// Follows the control segment on UD.
struct DatagramSegment {
  AddressVector av;
  Be32 dqpn;
  Be32 qkey;
  Be16 vlan;
  std::array<uint8_t, 6> mac;
};
static_assert(sizeof(DatagramSegment) == 48);

// The headers follow at once, padded to a unit.
struct LsoSegment {
  Be16 mss;
  Be16 header_size;
};

// Bits of FastRegisterSegment::flags; the remote ones also of BindSegment::flags1.
namespace permission {
inline constexpr uint32_t local_read = 1U << 27;
inline constexpr uint32_t local_write = 1U << 28;
inline constexpr uint32_t remote_read = 1U << 29;
inline constexpr uint32_t remote_write = 1U << 30;
inline constexpr uint32_t atomic = 1U << 31;
}  // namespace permission

struct FastRegisterSegment {
  Be32 flags;
  Be32 mem_key;
  Be64 buf_list;
  Be64 start_addr;
  Be64 reg_len;
  Be32 offset;
  Be32 page_size;  // its log
  std::array<uint32_t, 2> reserved;
};
static_assert(sizeof(FastRegisterSegment) == 48);

struct BindSegment {
  Be32 flags1;
  Be32 flags2;
  Be32 new_rkey;
  Be32 lkey;  // the region's
  Be64 addr;
  Be64 length;
};
static_assert(sizeof(BindSegment) == 32);

// Bits of BindSegment::flags2.
inline constexpr uint32_t bind_zero_based = 1U << 30;
inline constexpr uint32_t bind_type_2 = 1U << 31;

struct LocalInvalidateSegment {
  uint64_t reserved1;
  Be32 mem_key;
  uint32_t reserved2;
  std::array<uint64_t, 2> reserved3;
};
static_assert(sizeof(LocalInvalidateSegment) == 32);

// Opens each WQE of a shared receive queue, which is a linked list.
struct SrqNextSegment {
  uint16_t reserved1;
  Be16 next_wqe_index;
  std::array<uint32_t, 3> reserved2;
};
static_assert(sizeof(SrqNextSegment) == 16);

}  // namespace rdmadev::mlx4::hw
