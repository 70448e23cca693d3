// Paths and address handles.
#include <endian.h>
#include <rdmadev_net.h>
#include <rte_ip.h>
#include <unistd.h>

#include "lib/compat/verbs/objects.hpp"
#include "lib/compat/verbs/query.hpp"
#include "lib/rdmadev/device.hpp"

namespace compat {
namespace {

bool operator==(const ibv_gid& one, const ibv_gid& other) {
  return std::ranges::equal(one.raw, other.raw);
}

ibv_gid gid_of_ipv4(uint32_t address) {
  ibv_gid gid{.raw = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
  std::memcpy(&gid.raw[12], &address, sizeof address);
  return gid;
}

// RoCEv2 over IPv4 puts its header in the last half of the 40 bytes, and the rest is undefined.
ibv_grh as_global_header(const ibv_grh& received) {
  rte_ipv4_hdr ipv4;
  std::memcpy(&ipv4, reinterpret_cast<const char*>(&received + 1) - sizeof ipv4, sizeof ipv4);
  const bool looks_like_ipv6 = be32toh(received.version_tclass_flow) >> 28 == 6;
  if (is_infiniband() || ipv4.version_ihl != RTE_IPV4_VHL_DEF ||
      (looks_like_ipv6 && rte_raw_cksum(&ipv4, sizeof ipv4) != UINT16_MAX)) {
    return received;
  }
  return {.version_tclass_flow = htobe32(uint32_t{ipv4.type_of_service} << 20),
          .hop_limit = ipv4.time_to_live,
          .sgid = gid_of_ipv4(ipv4.src_addr),
          .dgid = gid_of_ipv4(ipv4.dst_addr)};
}

uint8_t index_of_gid(ibv_context* context, const ibv_gid& wanted) {
  ibv_gid gid;
  for (int index = 0; ibv_query_gid(context, only_port, index, &gid) == 0; ++index) {
    if (gid == wanted) {
      return index;
    }
  }
  fail(ENOENT, "the packet was not for one of the port's GIDs");
}

}  // namespace

// Like the kernel, this waits for the neighbour's MAC.
rdmadev_path path_to(const ibv_ah_attr& address) {
  // On Ethernet the SL is a priority of three bits. Linux drops the rest.
  rdmadev_path path{.sl = static_cast<uint8_t>(address.sl & (is_infiniband() ? 0xf : 0x7))};
  if (address.is_global != 0) {
    path.dgid = std::bit_cast<rdmadev_gid>(address.grh.dgid);
    path.flow_label = address.grh.flow_label & 0xfffff;  // as Linux does; UCX leaves it unset
    path.sgid_index = native_gid_index(address.grh.sgid_index);
    path.hop_limit = address.grh.hop_limit;
    path.traffic_class = address.grh.traffic_class;
  }
  if (is_infiniband()) {
    path.dlid = address.dlid;
    return path;
  }
  require(address.is_global != 0, EINVAL,
          "on Ethernet a path needs a GID: give the program index 0");
  int result = 0;
  while ((result = rdmadev_net_resolve(device(), &path)) == -EINPROGRESS) {
    usleep(100);
  }
  check(result);
  return path;
}

unsigned subnet_match(const ibv_gid& address) {
  // That of a link-local address, and of an InfiniBand subnet.
  constexpr unsigned usual_prefix_length = 64;
  const auto& prefix_lengths = device()->settings().prefix_lengths;
  unsigned longest = 0;
  rdmadev_gid own;
  for (uint32_t index = 0; rdmadev_query_gid(device(), index, &own) == 0; ++index) {
    const unsigned length = std::bit_cast<ibv_gid>(own) == address ? 8 * sizeof own
                            : index < prefix_lengths.size()        ? prefix_lengths[index]
                                                                   : usual_prefix_length;
    if (rdmadev::share_prefix(own, std::bit_cast<rdmadev_gid>(address), length)) {
      longest = std::max(longest, length);
    }
  }
  return longest;
}

ibv_ah_attr address_of(const rdmadev_path& path) {
  const auto dgid = std::bit_cast<ibv_gid>(path.dgid);
  return {.grh = {dgid, path.flow_label, path.sgid_index, path.hop_limit, path.traffic_class},
          .dlid = path.dlid,
          .sl = path.sl,
          .is_global = dgid != ibv_gid{},
          .port_num = only_port};
}

void Ah::release() { check(rdmadev_destroy_ah(native)); }

}  // namespace compat

using namespace compat;

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  return result_or_null([&]() -> ibv_ah* {
    require_own(pd->context);
    check_port(attr->port_num);
    const rdmadev_path path = path_to(*attr);
    auto ah = std::make_unique<Ah>();
    ah->context = pd->context;
    ah->pd = pd;
    check(rdmadev_create_ah(checked(pd).native, &path, &ah->native));
    return adopt(std::move(ah), pd->context, {&self(pd)});
  });
}

int ibv_destroy_ah(ibv_ah* ah) { return destroy_checked(ah); }

int ibv_init_ah_from_wc(ibv_context* context, uint8_t port_num, ibv_wc* wc, ibv_grh* grh,
                        ibv_ah_attr* ah_attr) {
  return zero_or_minus_one([&] {
    require_own(context);
    *ah_attr = {
        .dlid = wc->slid, .sl = wc->sl, .src_path_bits = wc->dlid_path_bits, .port_num = port_num};
    if ((wc->wc_flags & IBV_WC_GRH) != 0) {
      const ibv_grh header = as_global_header(*grh);
      const uint32_t class_and_flow = be32toh(header.version_tclass_flow);
      ah_attr->is_global = 1;
      ah_attr->grh = {.dgid = header.sgid,
                      .flow_label = class_and_flow & IB_GRH_FLOWLABEL_MASK,
                      .sgid_index = index_of_gid(context, header.dgid),
                      .hop_limit = header.hop_limit,
                      .traffic_class = static_cast<uint8_t>(class_and_flow >> 20)};
    }
  });
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, uint8_t port_num) {
  ibv_ah_attr attr;
  return ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attr) == 0 ? ibv_create_ah(pd, &attr)
                                                                         : nullptr;
}

// The device adds its VLAN's tag by itself, so the caller is told of none.
int ibv_resolve_eth_l2_from_gid(ibv_context* context, ibv_ah_attr* attr,
                                uint8_t eth_mac[ETHERNET_LL_SIZE], uint16_t* vid) {
  return -errno_of([&] {
    require_own(context);
    std::ranges::copy(path_to(*attr).dmac, eth_mac);
    if (vid != nullptr) {
      *vid = UINT16_MAX;
    }
  });
}
