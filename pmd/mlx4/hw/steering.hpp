// Which Ethernet QP gets a frame. INIT_HCA picks one of two ways: a hash table of addresses that
// the host edits ("B0"), or rules that the firmware manages (dmfs).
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

// all_default takes the frames that no regular rule matches, and mc_default the multicast ones.
RDMADEV_NAMED_ENUM(FlowRuleType, uint8_t,
  (regular, 0)
  (all_default, 1)
  (mc_default, 3));

inline constexpr uint16_t flow_domain_nic = 0x5000;

// FLOW_STEERING_ATTACH takes this and then its specifications, with their length in 32-bit words as
// the input modifier. It gives an ID, which is the parameter of FLOW_STEERING_DETACH. The lowest
// prio wins.
RDMADEV_LAYOUT(FlowRule, 0x10 * 8,
  (Bits, prio, 0x0 * 8, 16)
  (Bits, type, 0x2 * 8, 8)
  (Bits, allow_loopback, 0x3 * 8 + 4, 1)
  (Bits, exclusive, 0x3 * 8 + 5, 1)
  (Bits, port, 0x7 * 8, 8)
  (Bits, qpn, 0x8 * 8, 32));

inline constexpr uint16_t flow_spec_eth = 0xe001;

// size counts 32-bit words.
RDMADEV_LAYOUT(FlowSpecEth, 0x30 * 8,
  (Bits, size, 0x00 * 8, 8)
  (Bits, id, 0x02 * 8, 16)
  (Bytes, dst_mac, 0x0a * 8, 48)
  (Bytes, dst_mac_msk, 0x12 * 8, 48)
  (Bytes, src_mac, 0x1a * 8, 48)
  (Bytes, src_mac_msk, 0x22 * 8, 48)
  (Bits, ether_type_enable, 0x29 * 8, 8)
  (Bits, ether_type, 0x2a * 8, 16)
  (Bits, vlan_tag_msk, 0x2c * 8, 16)
  (Bits, vlan_tag, 0x2e * 8, 16));

}  // namespace rdmadev::mlx4::hw
