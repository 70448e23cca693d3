// What the device and its port say of themselves.
#include "lib/compat/verbs/query.hpp"

#include <endian.h>
#include <netinet/in.h>
#include <rdmadev_mad.h>

#include <climits>
#include <mutex>

#include "lib/compat/verbs/objects.hpp"

namespace compat {
namespace {

// Its PCI vendor ID, and its IEEE OUI, which is what its cards report as their vendor.
constexpr uint16_t mellanox = 0x15b3;
constexpr uint32_t mellanox_oui = 0x0002c9;

int capped(uint32_t value) { return static_cast<int>(std::min<uint32_t>(value, INT_MAX)); }

rdmadev_port_info query_native_port(uint32_t port_number) {
  check_port(port_number);
  rdmadev_port_info port{.size = sizeof port};
  check(rdmadev_query_port(device(), &port));
  return port;
}

// libibverbs has only InfiniBand's widths and lane speeds. These are the ones that Linux's mlx5
// driver shows, with 4X QDR for a link that is down.
std::pair<uint8_t, uint8_t> width_and_speed_of(uint32_t mbps) {
  enum : uint8_t { x1 = 1, x4 = 2, sdr = 1, ddr = 2, qdr = 4, fdr = 16, edr = 32, hdr = 64 };
  constexpr std::array<std::tuple<uint32_t, uint8_t, uint8_t>, 8> codes{{{100, x1, sdr},
                                                                         {1'000, x1, sdr},
                                                                         {10'000, x1, qdr},
                                                                         {20'000, x4, ddr},
                                                                         {25'000, x1, edr},
                                                                         {50'000, x1, hdr},
                                                                         {56'000, x4, fdr},
                                                                         {100'000, x4, edr}}};
  for (const auto& [rate, width, speed] : codes) {
    if (rate == mbps) {
      return {width, speed};
    }
  }
  return {x4, qdr};
}

rdmadev_subnet_info query_subnet(const rdmadev_port_info& port) {
  const auto [width, speed] = width_and_speed_of(port.speed_mbps);
  constexpr uint8_t disabled = 3;
  constexpr uint8_t up = 5;
  rdmadev_subnet_info subnet{.size = sizeof subnet,
                             .capability_mask = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
                             .system_image_guid = device_info().node_guid,
                             .phys_state = port.state != RDMADEV_PORT_DOWN ? up : disabled,
                             .active_width = width,
                             .active_speed = speed,
                             .pkey_count = 1};
  if (is_infiniband()) {
    check(rdmadev_query_subnet(device(), &subnet));
  }
  return subnet;
}

// The program's headers may be older or newer than ours.
template <class T>
void copy_out(const T& value, void* to, size_t size) {
  std::memset(to, 0, size);
  std::memcpy(to, &value, std::min(size, sizeof value));
}

// An Ethernet port's addresses never change.
struct GidTable {
  uint32_t own_count;
  uint32_t shown_count;
  uint8_t repeated;
  ibv_gid_type type;
};

GidTable read_gid_table() {
  constexpr uint32_t usual_count = 4;
  const rdmadev_port_info port = query_native_port(only_port);
  if (is_infiniband()) {
    return {port.gid_count, port.gid_count, 0, IBV_GID_TYPE_IB};
  }
  GidTable table{port.gid_count, std::max(port.gid_count, usual_count), 0,
                 port.roce_version == 1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2};
  for (uint32_t index = port.gid_count; index-- != 0;) {
    rdmadev_gid gid;
    check(rdmadev_query_gid(device(), index, &gid));
    const auto address = std::bit_cast<in6_addr>(gid);
    table.repeated = IN6_IS_ADDR_V4MAPPED(&address) ? index : table.repeated;
  }
  return table;
}

const GidTable& gid_table() {
  struct KnownTable {
    std::once_flag is_read;
    GidTable table;
  };
  KnownTable& known = per_device<KnownTable>();
  std::call_once(known.is_read, [&] { known.table = read_gid_table(); });
  return known.table;
}

}  // namespace

uint8_t native_gid_index(uint32_t index) {
  const GidTable& table = gid_table();
  require(index < table.shown_count, EINVAL,
          line_of("there is no GID {}: the port has {}", index, table.shown_count).data());
  return index < table.own_count ? index : table.repeated;
}

uint16_t pkey_at(uint32_t index) {
  uint16_t pkey = 0;
  check(rdmadev_query_pkey(device(), index, &pkey));
  return pkey;
}

std::string adapter_type() {
  const rdmadev_info& info = device_info();
  return info.vendor_id == mellanox ? fmt::format("MT{}", info.device_id)
                                    : fmt::format("FastLinQ QL{:x}", info.device_id);
}

ibv_device_attr_ex describe_device() {
  const rdmadev_info& info = device_info();
  const rdmadev_subnet_info subnet = query_subnet({});
  const auto when = [&](uint64_t capability, uint32_t value) {
    return (info.capabilities & capability) != 0 ? value : 0;
  };
  const uint64_t windows = RDMADEV_CAP_MW_TYPE_1 | RDMADEV_CAP_MW_TYPE_2;
  ibv_device_attr_ex all{};
  ibv_device_attr& attr = all.orig_attr;
  std::strcpy(attr.fw_ver, info.fw_ver);
  attr.node_guid = htobe64(info.node_guid);
  attr.sys_image_guid = htobe64(subnet.system_image_guid);
  attr.max_mr_size = info.max_mr_size;
  attr.page_size_cap = info.page_size_cap;
  attr.vendor_id = info.vendor_id == mellanox ? mellanox_oui : info.vendor_id;
  attr.vendor_part_id = info.device_id;
  attr.device_cap_flags =
      IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
      when(RDMADEV_CAP_XRC, IBV_DEVICE_XRC) | when(windows, IBV_DEVICE_MEM_WINDOW) |
      when(RDMADEV_CAP_MW_TYPE_2, IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS);
  attr.max_qp = capped(info.max_qp);
  attr.max_pd = capped(info.max_pd);
  attr.max_srq = capped(when(RDMADEV_CAP_SRQ, info.max_srq));
  attr.local_ca_ack_delay = info.ack_delay;
  attr.max_qp_wr = capped(info.max_qp_wr);
  attr.max_sge = attr.max_sge_rd = capped(info.max_sge);
  attr.max_cq = capped(info.max_cq);
  attr.max_cqe = capped(info.max_cqe);
  attr.max_mr = capped(info.max_mr);
  attr.max_mw = capped(info.max_mw);
  attr.max_ah = capped(info.max_ah);
  attr.max_qp_rd_atom = capped(info.max_qp_rd_atom);
  attr.max_qp_init_rd_atom = capped(info.max_qp_init_rd_atom);
  attr.max_res_rd_atom = capped(info.max_res_rd_atom);
  attr.atomic_cap = static_cast<ibv_atomic_cap>(when(RDMADEV_CAP_ATOMIC, IBV_ATOMIC_HCA));
  attr.max_srq_wr = capped(info.max_srq_wr);
  attr.max_srq_sge = capped(info.max_srq_sge);
  attr.max_pkeys = subnet.pkey_count;
  all.phys_port_cnt_ex = attr.phys_port_cnt = 1;
  all.device_cap_flags_ex = attr.device_cap_flags;
  if (info.max_tags != 0) {
    all.tm_caps = {.max_rndv_hdr_size = sizeof(rdmadev_tmh) + sizeof(rdmadev_rvh),
                   .max_num_tags = info.max_tags,
                   .flags = IBV_TM_CAP_RC,
                   .max_ops = info.max_tag_ops,
                   .max_sge = 1};
  }
  return all;
}

ibv_port_attr describe_port(uint32_t number) {
  const rdmadev_port_info port = query_native_port(number);
  const rdmadev_subnet_info subnet = query_subnet(port);
  return {.state = static_cast<ibv_port_state>(port.state),
          .max_mtu = IBV_MTU_4096,
          .active_mtu = mtu_code(port.active_mtu),
          .gid_tbl_len = capped(gid_table().shown_count),
          .port_cap_flags = subnet.capability_mask,
          .max_msg_sz = device_info().max_msg_sz,
          .pkey_tbl_len = static_cast<uint16_t>(subnet.pkey_count),
          .lid = port.lid,
          .sm_lid = subnet.sm_lid,
          .lmc = subnet.lmc,
          .max_vl_num = 1,
          .sm_sl = subnet.sm_sl,
          .subnet_timeout = subnet.subnet_timeout,
          .active_width = subnet.active_width,
          .active_speed = subnet.active_speed,
          .phys_state = subnet.phys_state,
          .link_layer = static_cast<uint8_t>(port.link_layer),
          .flags = static_cast<uint8_t>(
              is_infiniband() && subnet.grh_required == 0 ? 0 : IBV_QPF_GRH_REQUIRED)};
}

ibv_gid_entry describe_gid(uint32_t port_number, uint32_t index) {
  check_port(port_number);
  rdmadev_gid gid;
  check(rdmadev_query_gid(device(), native_gid_index(index), &gid));
  return {.gid = std::bit_cast<ibv_gid>(gid),
          .gid_index = index,
          .port_num = port_number,
          .gid_type = gid_table().type};
}

void add_query_calls(verbs_context& table) {
  table.query_device_ex = [](ibv_context* context, const ibv_query_device_ex_input*,
                             ibv_device_attr_ex* attr, size_t size) {
    return errno_of(
        [&] {
          require_own(context);
          copy_out(describe_device(), attr, size);
        },
        {"ibv_query_device_ex"});
  };
  table.query_port = [](ibv_context* context, uint8_t number, ibv_port_attr* attr, size_t size) {
    return errno_of(
        [&] {
          require_own(context);
          copy_out(describe_port(number), attr, size);
        },
        {"ibv_query_port"});
  };
}

}  // namespace compat

using namespace compat;

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  return errno_of([&] {
    require_own(context);
    *device_attr = describe_device().orig_attr;
  });
}

// For programs from before port_cap_flags2. The brackets keep verbs.h's macro away.
int(ibv_query_port)(ibv_context* context, uint8_t port_num, _compat_ibv_port_attr* port_attr) {
  return errno_of([&] {
    require_own(context);
    copy_out(describe_port(port_num), port_attr, offsetof(ibv_port_attr, port_cap_flags2));
  });
}

int ibv_query_gid(ibv_context* context, uint8_t port_num, int index, ibv_gid* gid) {
  return zero_or_minus_one([&] {
    require_own(context);
    *gid = describe_gid(port_num, index).gid;
  });
}

int _ibv_query_gid_ex(ibv_context* context, uint32_t port_num, uint32_t gid_index,
                      ibv_gid_entry* entry, uint32_t flags, size_t entry_size) {
  return errno_of([&] {
    require_own(context);
    require(flags == 0, EINVAL, "ibv_query_gid_ex has no flags");
    copy_out(describe_gid(port_num, gid_index), entry, entry_size);
  });
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t max_entries,
                             uint32_t flags, size_t entry_size) {
  uint32_t count = 0;
  const int error = errno_of([&] {
    require_own(context);
    count = gid_table().shown_count;
    require(flags == 0 && count <= max_entries, EINVAL, "the GIDs do not fit, or flags are set");
    for (uint32_t index = 0; index < count; ++index) {
      copy_out(describe_gid(only_port, index),
               reinterpret_cast<char*>(entries) + index * entry_size, entry_size);
    }
  });
  return error != 0 ? -error : ssize_t{count};
}

// Private to rdma-core, whose tools use it; exports.py names it. It gives sysfs' types: 1 for
// RoCEv2, else 0.
extern "C" int query_gid_type(ibv_context* context, uint8_t port_num, unsigned index,
                              unsigned* type) {
  return zero_or_minus_one([&] {
    require_own(context);
    *type = describe_gid(port_num, index).gid_type == IBV_GID_TYPE_ROCE_V2 ? 1 : 0;
  });
}

int ibv_query_pkey(ibv_context* context, uint8_t port_num, int index, __be16* pkey) {
  return zero_or_minus_one([&] {
    require_own(context);
    check_port(port_num);
    *pkey = htobe16(pkey_at(index));
  });
}

int ibv_get_pkey_index(ibv_context* context, uint8_t port_num, __be16 pkey) {
  __be16 found = 0;
  for (int index = 0; ibv_query_pkey(context, port_num, index, &found) == 0; ++index) {
    if (found == pkey) {
      return index;
    }
  }
  return -1;
}
