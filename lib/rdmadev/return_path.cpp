// Builds the reply path to a MAD's sender, from the received GRH or IP header.
#include <rte_ip.h>

#include <algorithm>

#include "lib/base/endian.hpp"
#include "lib/rdmadev/special_queue.hpp"

namespace rdmadev {
namespace {

// What a receive's first 40 bytes say.
struct NetworkHeader {
  rdmadev_gid source;
  rdmadev_gid destination;
  uint32_t flow_label;
  uint8_t traffic_class;
};

// An IPv4 header lies in the last 20 bytes, and the first 20 are undefined. So its checksum tells
// it from IPv6, as in Linux's ib_get_rdma_header_version().
NetworkHeader read_network_header(const std::byte* bytes, bool ethernet) {
  const auto ipv4 = load<rte_ipv4_hdr>(bytes + SpecialQueue::grh_size - sizeof(rte_ipv4_hdr));
  const auto grh = load<rte_ipv6_hdr>(bytes);
  if (ethernet && ipv4.version_ihl == RTE_IPV4_VHL_DEF && ipv4.next_proto_id == IPPROTO_UDP &&
      rte_raw_cksum(&ipv4, sizeof ipv4) == UINT16_MAX) {
    const auto mapped = [](uint32_t address) {
      return std::bit_cast<rdmadev_gid>(std::array<uint32_t, 4>{0, 0, Be32{0xffff}.raw(), address});
    };
    return {mapped(ipv4.src_addr), mapped(ipv4.dst_addr), 0, ipv4.type_of_service};
  }
  const uint32_t word = Be32::from_raw(grh.vtc_flow);
  return {load<rdmadev_gid>(&grh.src_addr), load<rdmadev_gid>(&grh.dst_addr), word & 0xfffff,
          static_cast<uint8_t>(word >> 20)};
}

}  // namespace

bool read_return_path(const std::byte* network_header,
                      std::span<const std::array<uint8_t, 16>> own_gids, bool ethernet,
                      rdmadev_path& path) {
  const NetworkHeader header = read_network_header(network_header, ethernet);
  const bool is_for_sa =
      !ethernet && load<Be64>(&header.destination.raw[sizeof(uint64_t)]) == sa_well_known_guid;
  const auto own = is_for_sa ? own_gids.begin()
                             : std::ranges::find(own_gids, std::to_array(header.destination.raw));
  // On Ethernet the class's two low bits report congestion.
  path.traffic_class = header.traffic_class & (ethernet ? 0xfc : 0xff);
  path.flow_label = header.flow_label;
  path.dgid = header.source;
  path.sgid_index = own - own_gids.begin();
  path.hop_limit = UINT8_MAX;
  return own != own_gids.end();
}

}  // namespace rdmadev
