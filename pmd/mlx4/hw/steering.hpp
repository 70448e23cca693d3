// Which Ethernet QP gets a frame: a hash table of addresses that the host edits ("B0" steering).
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::mlx4::hw {

RDMADEV_NAMED_ENUM(SteerType, uint8_t,
  (mc, 0)
  (uc, 1));

RDMADEV_NAMED_ENUM(McgProtocol, uint8_t,
  (ib_ipv6, 0)
  (eth, 1));

// The key of an Ethernet address, in a GID's place. MGID_HASH takes it with op-modifier 1, and
// gives the index of the first entry of its chain.
RDMADEV_LAYOUT(EthernetMgid, 0x10 * 8,
  (Bits, port, 0x5 * 8, 8)
  (Bits, steer, 0x7 * 8 + 6, 1)
  (Bytes, mac, 0xa * 8, 48));

inline constexpr uint8_t hash_ethernet = 1;

// READ_MCG and WRITE_MCG move one entry, whose index is the input modifier. A chain ends at 0.
RDMADEV_LAYOUT(Mgm, 0x20 * 8,
  (Bits, next_gid_index, 0x00 * 8, 26)
  (Bits, protocol, 0x04 * 8, 2)
  (Bits, members_count, 0x05 * 8, 24)
  (Bytes, gid, 0x10 * 8, 128)
  (Bits, qp, 0x20 * 8, 32));

inline constexpr uint32_t mgm_qpn_mask = 0xffffff;

// With this op-modifier WRITE_MCG names the QPs for frames that match no entry. The input modifier
// is port << 16 | SteerType << 1.
inline constexpr uint8_t write_mcg_default = 1;

// SET_MCAST_FLTR's op modifier that lets every group pass.
inline constexpr uint8_t mcast_filter_off = 1;

// SET_VLAN_FLTR has a bit for each VLAN whose frames pass.
inline constexpr size_t vlan_filter_size = 4096 / 8;

}  // namespace rdmadev::mlx4::hw
