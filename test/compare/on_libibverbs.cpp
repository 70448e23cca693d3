// The control path. Flags and states have the same numbers on both sides.
#include "test/compare/on_libibverbs.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

constexpr uint8_t port_number = 1;
ibv_context* context = nullptr;
ibv_gid_entry own_gid{};

template <class Handle, class Object>
int made(Handle** handle, Object* object) {
  *handle = reinterpret_cast<Handle*>(object);
  return object != nullptr ? 0 : -errno;
}

// The RoCEv2 IPv4 address, or else the first.
void choose_gid() {
  ibv_query_gid_ex(context, port_number, 0, &own_gid, 0);
  for (uint32_t index = 1; index < 16; ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(context, port_number, index, &entry, 0) == 0 &&
        entry.gid_type == IBV_GID_TYPE_ROCE_V2 && entry.gid.global.subnet_prefix == 0) {
      own_gid = entry;
    }
  }
}

ibv_ah_attr linux_path(const rdmadev_path& path) {
  ibv_ah_attr attr{.dlid = path.dlid, .sl = path.sl, .port_num = port_number};
  if (own_gid.gid_type != IBV_GID_TYPE_IB) {
    attr.is_global = 1;
    attr.grh = {.sgid_index = static_cast<uint8_t>(own_gid.gid_index), .hop_limit = 64};
    std::ranges::copy(path.dgid.raw, attr.grh.dgid.raw);
  }
  return attr;
}

// Linux 6.12 makes its QP for UMRs at the first registration, and 6.1 when it loads.
void register_once() {
  std::array<char, 8> bytes{};
  ibv_pd* const pd = ibv_alloc_pd(context);
  ibv_dereg_mr(ibv_reg_mr(pd, bytes.data(), bytes.size(), 0));
  ibv_dealloc_pd(pd);
}

}  // namespace

const char* rdmadev_error() { return std::strerror(errno); }
int rdmadev_errno() { return -errno; }
const char* rdmadev_wc_status_str(uint32_t status) {
  return ibv_wc_status_str(static_cast<ibv_wc_status>(status));
}
uint32_t rdmadev_random_psn() { return arc4random_uniform(1 << 24); }
void rdmadev_progress(rdmadev_device*) {}
int rdmadev_get_event(rdmadev_device*, rdmadev_event*) { return result_of(EAGAIN); }
// The fixture asks only whether the port needs a global header, which a physical function does not.
int rdmadev_query_subnet(rdmadev_device*, rdmadev_subnet_info*) { return 0; }
// Linux registers by work request only inside the kernel.
int rdmadev_alloc_mr(rdmadev_pd*, uint32_t, rdmadev_mr**) { return result_of(EOPNOTSUPP); }
int rdmadev_alloc_indirect_mr(rdmadev_pd*, uint32_t, rdmadev_mr**) { return result_of(EOPNOTSUPP); }
int rdmadev_map_mr_ranges(rdmadev_mr*, const rdmadev_sge*, size_t, uint64_t*) {
  return result_of(EOPNOTSUPP);
}
int rdmadev_map_mr_sg(rdmadev_mr*, const rdmadev_mr*, const iovec*, size_t, rdmadev_sg_position*,
                      uint64_t*) {
  return result_of(EOPNOTSUPP);
}

int rdmadev_open(const char* spec, rdmadev_device** dev) {
  ibv_device** list = ibv_get_device_list(nullptr);
  for (ibv_device** device = list; device != nullptr && *device != nullptr; ++device) {
    if (std::string_view(spec) == ibv_get_device_name(*device)) {
      context = ibv_open_device(*device);
    }
  }
  ibv_free_device_list(list);
  if (context == nullptr) {
    return result_of(ENODEV);
  }
  choose_gid();
  register_once();
  return made(dev, context);
}

int rdmadev_mad_start(rdmadev_device*) { return 0; }

int rdmadev_close(rdmadev_device*) { return ibv_close_device(context); }

int rdmadev_query(rdmadev_device*, rdmadev_info* info) {
  ibv_device_attr_ex attr{};
  const int error = ibv_query_device_ex(context, nullptr, &attr);
  info->max_tags = attr.tm_caps.max_num_tags;
  matches_tags = info->max_tags != 0;
  info->capabilities = attr.orig_attr.atomic_cap != IBV_ATOMIC_NONE ? RDMADEV_CAP_ATOMIC : 0;
  return result_of(error);
}

int rdmadev_query_port(rdmadev_device*, rdmadev_port_info* info) {
  ibv_port_attr attr{};
  const int error = ibv_query_port(context, port_number, &attr);
  *info = {.state = attr.state,
           .link_layer = attr.link_layer,
           .active_mtu = 128U << attr.active_mtu,
           .lid = attr.lid};
  return result_of(error);
}

int rdmadev_query_gid(rdmadev_device*, uint32_t, rdmadev_gid* gid) {
  std::ranges::copy(own_gid.gid.raw, gid->raw);
  return 0;
}

int rdmadev_alloc_pd(rdmadev_device*, rdmadev_pd** pd) { return made(pd, ibv_alloc_pd(context)); }
int rdmadev_dealloc_pd(rdmadev_pd* pd) { return result_of(ibv_dealloc_pd(linux_of(pd))); }

int rdmadev_reg_mr(rdmadev_pd* pd, void* addr, size_t length, uint32_t access, rdmadev_mr** mr) {
  // This flag alone has another number there.
  if ((access & RDMADEV_ACCESS_RELAXED_ORDERING) != 0) {
    access = (access & ~RDMADEV_ACCESS_RELAXED_ORDERING) | IBV_ACCESS_RELAXED_ORDERING;
  }
  return made(mr, ibv_reg_mr(linux_of(pd), addr, length, access));
}
int rdmadev_rereg_mr(rdmadev_mr* mr, rdmadev_pd* pd, void* addr, size_t length, uint32_t access) {
  constexpr int all =
      IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS;
  return ibv_rereg_mr(linux_of(mr), all, linux_of(pd), addr, length, static_cast<int>(access));
}
int rdmadev_dereg_mr(rdmadev_mr* mr) { return result_of(ibv_dereg_mr(linux_of(mr))); }
uint32_t rdmadev_mr_lkey(const rdmadev_mr* mr) { return reinterpret_cast<const ibv_mr*>(mr)->lkey; }
uint32_t rdmadev_mr_rkey(const rdmadev_mr* mr) { return reinterpret_cast<const ibv_mr*>(mr)->rkey; }

int rdmadev_alloc_mw(rdmadev_pd* pd, uint32_t type, rdmadev_mw** mw) {
  return made(mw, ibv_alloc_mw(linux_of(pd), static_cast<ibv_mw_type>(type)));
}
int rdmadev_dealloc_mw(rdmadev_mw* mw) { return result_of(ibv_dealloc_mw(linux_of(mw))); }
uint32_t rdmadev_mw_rkey(const rdmadev_mw* mw) { return reinterpret_cast<const ibv_mw*>(mw)->rkey; }

// Only an extended CQ reports tag matching.
int rdmadev_create_cq(rdmadev_device*, const rdmadev_cq_attr* attr, rdmadev_cq** cq) {
  if (!matches_tags) {
    return made(cq, ibv_create_cq(context, static_cast<int>(attr->cqe), nullptr, nullptr, 0));
  }
  ibv_cq_init_attr_ex wanted{.cqe = attr->cqe, .wc_flags = IBV_WC_EX_WITH_TM_INFO};
  return made(cq, ibv_create_cq_ex(context, &wanted));
}
int rdmadev_resize_cq(rdmadev_cq* cq, uint32_t cqe) {
  return result_of(ibv_resize_cq(linux_of(cq), static_cast<int>(cqe)));
}
int rdmadev_destroy_cq(rdmadev_cq* cq) { return result_of(ibv_destroy_cq(linux_of(cq))); }

int rdmadev_alloc_xrcd(rdmadev_device*, rdmadev_xrcd** xrcd) {
  ibv_xrcd_init_attr wanted{
      .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, .fd = -1, .oflags = O_CREAT};
  return made(xrcd, ibv_open_xrcd(context, &wanted));
}
int rdmadev_dealloc_xrcd(rdmadev_xrcd* xrcd) { return result_of(ibv_close_xrcd(linux_of(xrcd))); }

int rdmadev_create_srq(rdmadev_pd* pd, const rdmadev_srq_attr* attr, rdmadev_srq** srq) {
  constexpr uint32_t needs[] = {0, IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_XRCD,
                                IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM};
  ibv_srq_init_attr_ex wanted{
      .attr = {attr->max_wr, attr->max_sge},
      .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | needs[attr->srq_type],
      .srq_type = static_cast<ibv_srq_type>(attr->srq_type),
      .pd = linux_of(pd),
      .xrcd = linux_of(attr->xrcd),
      .cq = linux_of(attr->cq),
      .tm_cap = {attr->max_tags, attr->max_ops}};
  return made(srq, ibv_create_srq_ex(context, &wanted));
}
int rdmadev_modify_srq(rdmadev_srq* srq, uint32_t srq_limit) {
  ibv_srq_attr attr{.srq_limit = srq_limit};
  return result_of(ibv_modify_srq(linux_of(srq), &attr, IBV_SRQ_LIMIT));
}
int rdmadev_query_srq(rdmadev_srq* srq, rdmadev_srq_info* info) {
  ibv_srq_attr attr{};
  const int error = ibv_query_srq(linux_of(srq), &attr);
  return result_of(error != 0 ? error : ibv_get_srq_num(linux_of(srq), &info->srq_num));
}
int rdmadev_destroy_srq(rdmadev_srq* srq) { return result_of(ibv_destroy_srq(linux_of(srq))); }

int rdmadev_create_ah(rdmadev_pd* pd, const rdmadev_path* path, rdmadev_ah** ah) {
  ibv_ah_attr attr = linux_path(*path);
  return made(ah, ibv_create_ah(linux_of(pd), &attr));
}
int rdmadev_destroy_ah(rdmadev_ah* ah) { return result_of(ibv_destroy_ah(linux_of(ah))); }

int rdmadev_create_qp(rdmadev_pd* pd, const rdmadev_qp_init_attr* attr, rdmadev_qp** qp) {
  ibv_qp_init_attr_ex wanted{
      .send_cq = linux_of(attr->send_cq),
      .recv_cq = linux_of(attr->recv_cq),
      .srq = linux_of(attr->srq),
      .cap = {attr->cap.max_send_wr, attr->cap.max_recv_wr, attr->cap.max_send_sge,
              attr->cap.max_recv_sge, attr->cap.max_inline_data},
      .qp_type = static_cast<ibv_qp_type>(attr->qp_type),
      .comp_mask = attr->xrcd != nullptr ? IBV_QP_INIT_ATTR_XRCD : IBV_QP_INIT_ATTR_PD,
      .pd = attr->xrcd != nullptr ? nullptr : linux_of(pd),
      .xrcd = linux_of(attr->xrcd)};
  return made(qp, ibv_create_qp_ex(context, &wanted));
}
int rdmadev_destroy_qp(rdmadev_qp* qp) { return result_of(ibv_destroy_qp(linux_of(qp))); }
uint32_t rdmadev_qp_num(const rdmadev_qp* qp) {
  return reinterpret_cast<const ibv_qp*>(qp)->qp_num;
}

int rdmadev_modify_qp(rdmadev_qp* qp, const rdmadev_qp_attr* attr, uint32_t mask) {
  ibv_qp_attr wanted{.qp_state = static_cast<ibv_qp_state>(attr->qp_state),
                     .path_mtu = static_cast<ibv_mtu>(std::bit_width(attr->path_mtu >> 8)),
                     .qkey = attr->qkey,
                     .rq_psn = attr->rq_psn,
                     .sq_psn = attr->sq_psn,
                     .dest_qp_num = attr->dest_qp_num,
                     .qp_access_flags = attr->qp_access_flags,
                     .ah_attr = linux_path(attr->path),
                     .max_rd_atomic = attr->max_rd_atomic,
                     .max_dest_rd_atomic = attr->max_dest_rd_atomic,
                     .min_rnr_timer = attr->min_rnr_timer,
                     .port_num = port_number,
                     .timeout = attr->timeout,
                     .retry_cnt = attr->retry_cnt,
                     .rnr_retry = attr->rnr_retry};
  if (attr->qp_state == RDMADEV_QPS_INIT) {
    mask |= IBV_QP_PORT | IBV_QP_PKEY_INDEX;
  }
  return result_of(ibv_modify_qp(linux_of(qp), &wanted, static_cast<int>(mask)));
}

int rdmadev_query_qp(rdmadev_qp* qp, rdmadev_qp_attr* attr) {
  ibv_qp_attr found{};
  ibv_qp_init_attr init{};
  const int error = ibv_query_qp(linux_of(qp), &found, IBV_QP_STATE, &init);
  attr->qp_state = found.qp_state;
  return result_of(error);
}
