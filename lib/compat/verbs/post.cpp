// The classic way to post: linked lists become bursts.
#include <endian.h>

#include "lib/compat/verbs/objects.hpp"

namespace compat {
namespace {

static_assert(sizeof(ibv_sge) == sizeof(rdmadev_sge) &&
              offsetof(ibv_sge, length) == offsetof(rdmadev_sge, length) &&
              offsetof(ibv_sge, lkey) == offsetof(rdmadev_sge, lkey));

template <class In, class Out>
int translate_elements(const In& in, Out& out) {
  out.wr_id = in.wr_id;
  out.sg_list = reinterpret_cast<const rdmadev_sge*>(in.sg_list);
  out.num_sge = static_cast<uint16_t>(in.num_sge);
  return out.num_sge == in.num_sge ? 0 : EINVAL;
}

int translate_send(ibv_qp_type type, const ibv_send_wr& in, rdmadev_send_wr& out) {
  if (in.opcode > IBV_WR_SEND_WITH_INV || in.send_flags >= IBV_SEND_IP_CSUM) [[unlikely]] {
    return EOPNOTSUPP;
  }
  out = {.opcode = static_cast<uint8_t>(in.opcode),
         .send_flags = static_cast<uint8_t>(in.send_flags),
         .remote_srqn = type == IBV_QPT_XRC_SEND ? in.qp_type.xrc.remote_srqn : 0};
  // Programs set the flag on whatever is short, and providers overlook it where it means nothing.
  if (in.opcode >= IBV_WR_RDMA_READ && in.opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD) {
    out.send_flags &= ~RDMADEV_SEND_INLINE;
  }
  switch (in.opcode) {
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      out.wr.atomic = {in.wr.atomic.remote_addr, in.wr.atomic.rkey, in.wr.atomic.compare_add,
                       in.wr.atomic.swap};
      return translate_elements(in, out);
    case IBV_WR_BIND_MW:
      out.wr_id = in.wr_id;
      out.new_rkey = in.bind_mw.rkey;
      out.wr.bind = bind_of(in.bind_mw.mw, in.bind_mw.bind_info);
      return 0;
    case IBV_WR_LOCAL_INV:
    case IBV_WR_SEND_WITH_INV:
      out.invalidate_rkey = in.invalidate_rkey;
      break;
    default:
      out.imm_data = be32toh(in.imm_data);
  }
  if (type == IBV_QPT_UD) {
    out.wr.ud = {native_of(in.wr.ud.ah), in.wr.ud.remote_qpn, in.wr.ud.remote_qkey};
  } else {
    out.wr.rdma = {in.wr.rdma.remote_addr, in.wr.rdma.rkey};
  }
  return translate_elements(in, out);
}

int translate_tag_operation(const ibv_ops_wr& in, rdmadev_tag_op& out) {
  out = {.wr_id = in.wr_id,
         .opcode = static_cast<uint16_t>(in.opcode),
         .flags = static_cast<uint16_t>(in.flags),
         .unexpected_cnt = in.tm.unexpected_cnt,
         .handle = in.tm.handle};
  if (in.opcode != IBV_WR_TAG_ADD) {
    return 0;
  }
  out.recv_wr_id = in.tm.add.recv_wr_id;
  out.tag = in.tm.add.tag;
  out.mask = in.tm.add.mask;
  if (in.tm.add.num_sge == 1) {
    out.sge = std::bit_cast<rdmadev_sge>(*in.tm.add.sg_list);
  }
  return in.tm.add.num_sge == 0 || in.tm.add.num_sge == 1 ? 0 : EINVAL;
}

// Posts the list up to its first bad request, and leaves that in *bad.
template <class Out, class Queue, class In, class Translate, class Post>
int post_list(const Call& call, Queue& queue, In* list, In** bad, const Translate& translate,
              const Post& post) {
  const int result = through(queue.gate, [&] {
    std::array<Out, 32> burst;
    int error = 0;
    while (list != nullptr && error == 0) {
      uint16_t count = 0;
      for (const In* next = list; next != nullptr && count < burst.size(); next = next->next) {
        error = translate(*next, burst[count]);
        if (error != 0) [[unlikely]] {
          break;
        }
        ++count;
      }
      const uint16_t posted = post(queue.native, burst.data(), count);
      for (uint16_t index = 0; index < posted; ++index, list = list->next) {
        if constexpr (std::is_same_v<Out, rdmadev_tag_op>) {
          list->tm.handle = burst[index].handle;
        }
      }
      if (posted < count) [[unlikely]] {
        return refusal(call);
      }
    }
    return error;
  });
  if (result != 0 && bad != nullptr) [[unlikely]] {
    *bad = list;
  }
  return result;
}

}  // namespace

void add_post_calls(verbs_context& table) {
  static constexpr auto translate_receive = translate_elements<ibv_recv_wr, rdmadev_recv_wr>;
  table.context.ops.post_send = [](ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** bad) {
    const auto translate = [type = qp->qp_type](const ibv_send_wr& in, rdmadev_send_wr& out) {
      return translate_send(type, in, out);
    };
    return post_list<rdmadev_send_wr>(call_on(qp, "ibv_post_send"), self(qp), list, bad, translate,
                                      rdmadev_post_send);
  };
  table.context.ops.post_recv = [](ibv_qp* qp, ibv_recv_wr* list, ibv_recv_wr** bad) {
    return post_list<rdmadev_recv_wr>(call_on(qp, "ibv_post_recv"), self(qp), list, bad,
                                      translate_receive, rdmadev_post_recv);
  };
  table.context.ops.post_srq_recv = [](ibv_srq* srq, ibv_recv_wr* list, ibv_recv_wr** bad) {
    return post_list<rdmadev_recv_wr>(call_on(srq, "ibv_post_srq_recv"), self(srq), list, bad,
                                      translate_receive, rdmadev_post_srq_recv);
  };
  table.post_srq_ops = [](ibv_srq* srq, ibv_ops_wr* list, ibv_ops_wr** bad) {
    return post_list<rdmadev_tag_op>(call_on(srq, "ibv_post_srq_ops"), self(srq), list, bad,
                                     translate_tag_operation, rdmadev_post_tag_ops);
  };
}

}  // namespace compat
