// What every PMD derives from a path, a port's MTU or a QP's attributes.
#pragma once

#include <algorithm>
#include <bit>

#include "lib/rdmadev/objects.hpp"

namespace rdmadev {

inline uint8_t hop_limit_of(const rdmadev_path& path) {
  return path.hop_limit == 0 ? 64 : path.hop_limit;
}

inline bool is_global(const rdmadev_path& path) {
  return std::ranges::any_of(path.dgid.raw, [](uint8_t byte) { return byte != 0; });
}

// The flow label, equal at both ends. If the path has none, as Linux's rdma_calc_flow_label().
inline uint32_t flow_of(const rdmadev_path& path, uint32_t qpn, uint32_t other_qpn) {
  uint64_t flow = uint64_t{qpn} * other_qpn;
  flow ^= flow >> 20;
  return path.flow_label != 0 ? path.flow_label : (flow ^ flow >> 40) & 0xfffff;
}

// Folds 20 bits into RoCEv2's 14 of source port, as Linux's rdma_flow_label_to_udp_sport().
inline uint16_t udp_port_of(uint32_t flow) { return 0xc000 | ((flow & 0x3fff) ^ flow >> 14); }

// The largest path MTU whose packets fit this much Ethernet payload.
inline Result<uint32_t> roce_path_mtu(uint32_t ethernet_mtu) {
  // IPv6, UDP, the BTH, the longest extended headers and the ICRC.
  constexpr uint32_t overhead = 96;
  constexpr uint32_t smallest = 256;
  constexpr uint32_t largest = 4096;
  if (ethernet_mtu < smallest + overhead) {
    return fail(EINVAL, "RoCE needs an MTU of at least {}: raise mtu=, or the port's",
                smallest + overhead);
  }
  return std::min(std::bit_floor(ethernet_mtu - overhead), largest);
}

// READs and atomics need responder resources.
inline uint32_t granted_rights(const rdmadev_qp_attr& attr) {
  return attr.qp_access_flags &
         (attr.max_dest_rd_atomic == 0 ? uint32_t{RDMADEV_ACCESS_REMOTE_WRITE} : ~0U);
}

}  // namespace rdmadev
