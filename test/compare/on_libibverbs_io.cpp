// Posting and polling. Opcodes and flags have the same numbers on both sides.
#include <endian.h>

#include <vector>

#include "test/compare/on_libibverbs.hpp"

namespace {

// libibverbs reads the list, whose elements are laid out as ours.
ibv_sge* linux_list(const rdmadev_sge* list) {
  return reinterpret_cast<ibv_sge*>(const_cast<rdmadev_sge*>(list));
}

ibv_mw_bind_info linux_bind(const rdmadev_bind& bind) {
  // libmlx4 reads the region even of a bind that only takes a window away.
  static rdmadev_mr* last_region = nullptr;
  last_region = bind.mr != nullptr ? bind.mr : last_region;
  return {linux_of(last_region), bind.addr, bind.length, bind.access};
}

ibv_send_wr linux_request(const rdmadev_send_wr& wr, bool datagram) {
  ibv_send_wr request{.wr_id = wr.wr_id,
                      .sg_list = linux_list(wr.sg_list),
                      .num_sge = wr.num_sge,
                      .opcode = static_cast<ibv_wr_opcode>(wr.opcode),
                      .send_flags = wr.send_flags};
  request.qp_type.xrc.remote_srqn = wr.remote_srqn;
  if (wr.opcode == IBV_WR_LOCAL_INV || wr.opcode == IBV_WR_SEND_WITH_INV) {
    request.invalidate_rkey = wr.invalidate_rkey;
  } else {
    request.imm_data = htobe32(wr.imm_data);
  }
  if (datagram) {
    request.wr.ud = {linux_of(wr.wr.ud.ah), wr.wr.ud.remote_qpn, wr.wr.ud.remote_qkey};
  } else if (wr.opcode == IBV_WR_BIND_MW) {
    request.bind_mw = {linux_of(wr.wr.bind.mw), wr.new_rkey, linux_bind(wr.wr.bind)};
  } else if (wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    const auto& atomic = wr.wr.atomic;
    request.wr.atomic = {atomic.remote_addr, atomic.compare_add, atomic.swap, atomic.rkey};
  } else {
    request.wr.rdma = {wr.wr.rdma.remote_addr, wr.wr.rdma.rkey};
  }
  return request;
}

ibv_recv_wr linux_receive(const rdmadev_recv_wr& wr) {
  return {.wr_id = wr.wr_id, .sg_list = linux_list(wr.sg_list), .num_sge = wr.num_sge};
}

template <class Wr, class Post>
uint16_t post_each(Wr* wrs, uint16_t count, Post post) {
  uint16_t posted = 0;
  while (posted < count && result_of(post(wrs[posted])) == 0) {
    ++posted;
  }
  return posted;
}

}  // namespace

uint16_t rdmadev_post_send(rdmadev_qp* qp, const rdmadev_send_wr* wrs, uint16_t count) {
  std::vector<ibv_send_wr> list(count);
  for (size_t index = 0; index < count; ++index) {
    list[index] = linux_request(wrs[index], linux_of(qp)->qp_type == IBV_QPT_UD);
    list[index].next = index + 1 < count ? &list[index + 1] : nullptr;
  }
  ibv_send_wr* bad = nullptr;
  return result_of(ibv_post_send(linux_of(qp), list.data(), &bad)) == 0 ? count : bad - list.data();
}

uint16_t rdmadev_post_recv(rdmadev_qp* qp, const rdmadev_recv_wr* wrs, uint16_t count) {
  return post_each(wrs, count, [&](const rdmadev_recv_wr& wr) {
    ibv_recv_wr request = linux_receive(wr);
    ibv_recv_wr* bad = nullptr;
    return ibv_post_recv(linux_of(qp), &request, &bad);
  });
}

uint16_t rdmadev_post_srq_recv(rdmadev_srq* srq, const rdmadev_recv_wr* wrs, uint16_t count) {
  return post_each(wrs, count, [&](const rdmadev_recv_wr& wr) {
    ibv_recv_wr request = linux_receive(wr);
    ibv_recv_wr* bad = nullptr;
    return ibv_post_srq_recv(linux_of(srq), &request, &bad);
  });
}

uint16_t rdmadev_post_tag_ops(rdmadev_srq* srq, rdmadev_tag_op* ops, uint16_t count) {
  return post_each(ops, count, [&](rdmadev_tag_op& op) {
    ibv_ops_wr request{.wr_id = op.wr_id,
                       .opcode = static_cast<ibv_ops_wr_opcode>(op.opcode),
                       .flags = op.flags,
                       .tm = {op.unexpected_cnt,
                              op.handle,
                              {op.recv_wr_id, linux_list(&op.sge), 1, op.tag, op.mask}}};
    ibv_ops_wr* bad = nullptr;
    const int error = ibv_post_srq_ops(linux_of(srq), &request, &bad);
    op.handle = request.tm.handle;
    return error;
  });
}

int rdmadev_bind_mw(rdmadev_qp* qp, const rdmadev_bind* bind, uint64_t wr_id, uint32_t send_flags) {
  ibv_mw_bind request = {wr_id, send_flags, linux_bind(*bind)};
  return result_of(ibv_bind_mw(linux_of(qp), linux_of(bind->mw), &request));
}

// The scenario looks at the status alone.
uint16_t rdmadev_poll(rdmadev_cq* cq, rdmadev_wc* wcs, uint16_t count) {
  if (!matches_tags) {
    ibv_wc found{};
    if (count == 0 || ibv_poll_cq(linux_of(cq), 1, &found) != 1) {
      return 0;
    }
    wcs[0] = {.wr_id = found.wr_id, .status = static_cast<uint8_t>(found.status)};
    return 1;
  }
  auto* extended = reinterpret_cast<ibv_cq_ex*>(cq);
  ibv_poll_cq_attr attr{};
  if (count == 0 || ibv_start_poll(extended, &attr) != 0) {
    return 0;
  }
  wcs[0] = {.wr_id = extended->wr_id, .status = static_cast<uint8_t>(extended->status)};
  ibv_end_poll(extended);
  return 1;
}
