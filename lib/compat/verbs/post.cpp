// The classic way to post, for any driver and any request: linked lists become bursts.
#include "lib/compat/verbs/post.hpp"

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

// libmlx5 gives ENOMEM for whatever does not fit, and before RTS nothing does.
int send_refusal(const Call& call, const Qp& qp, const rdmadev_send_wr& request) {
  const int error = refusal(call);
  uint64_t inline_bytes = 0;
  if ((request.send_flags & RDMADEV_SEND_INLINE) != 0) {
    for (const rdmadev_sge& element : std::span{request.sg_list, request.num_sge}) {
      inline_bytes += element.length;
    }
  }
  const bool fits = qp.qp_base.state >= IBV_QPS_RTS && qp.cap.max_send_wr != 0 &&
                    request.num_sge <= qp.cap.max_send_sge &&
                    inline_bytes <= qp.cap.max_inline_data;
  return fits ? error : ENOMEM;
}

constexpr size_t burst_size = 32;

// Posts the list up to its first bad request, and leaves that in *bad. `translate` also gets the
// request's place in its burst, and `explain` gives the errno for one that the device has refused.
template <class Out, class Queue, class In, class Translate, class Post, class Explain>
int post_list(const Call& call, Queue* queue, In* list, In** bad, const Translate& translate,
              const Post& post, const Explain& explain) {
  std::array<Out, burst_size> burst;
  while (list != nullptr) {
    uint16_t count = 0;
    In* next = list;
    for (; next != nullptr && count < burst.size() && translate(*next, burst[count], count) == 0;
         next = next->next) {
      ++count;
    }
    const uint16_t posted = post(queue, burst.data(), count);
    if (posted < count || std::is_same_v<Out, rdmadev_tag_op>) [[unlikely]] {
      for (uint16_t index = 0; index < posted; ++index, list = list->next) {
        if constexpr (std::is_same_v<Out, rdmadev_tag_op>) {
          list->tm.handle = burst[index].handle;
        }
      }
      if (posted < count) {
        return failed_at(list, bad, explain(burst[posted]));
      }
    }
    if (next != nullptr && count < burst.size()) [[unlikely]] {
      call.say("the request's opcode or its number of elements is out of range");
      return failed_at(next, bad, EINVAL);
    }
    list = next;
  }
  return 0;
}

constexpr auto translate_receive = [](const ibv_recv_wr& in, rdmadev_recv_wr& out, size_t) {
  return translate_elements(in, out);
};

int post_sends(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** bad) {
  return self(qp).post_sends(qp, list, bad);
}

template <class Handle>
int post_receives(Handle* queue, ibv_recv_wr* list, ibv_recv_wr** bad) {
  return self(queue).post_receives(queue, list, bad);
}

int post_tag_operations(ibv_srq* srq, ibv_ops_wr* list, ibv_ops_wr** bad) {
  const Call call = call_on(srq, "ibv_post_srq_ops");
  return post_list<rdmadev_tag_op>(
      call, self(srq).native, list, bad,
      [](const ibv_ops_wr& in, rdmadev_tag_op& out, size_t) {
        return translate_tag_operation(in, out);
      },
      rdmadev_post_tag_ops, [&](const rdmadev_tag_op&) { return refusal(call); });
}

}  // namespace

int translate_send(const Qp& qp, const ibv_send_wr& in, rdmadev_send_wr& out, rdmadev_sge& spare) {
  const ibv_qp_type type = qp.qp_base.qp_type;
  if (in.opcode > IBV_WR_SEND_WITH_INV) [[unlikely]] {
    return EINVAL;
  }
  if (changes_key(in)) {
    translate_key_change(in, out);
    return 0;
  }
  out = {.opcode = static_cast<uint8_t>(in.opcode),
         .send_flags = native_flags(in),
         .remote_srqn = type == IBV_QPT_XRC_SEND ? in.qp_type.xrc.remote_srqn : 0};
  // Programs set the flag on whatever is short, and providers overlook it where it means nothing.
  if (in.opcode >= IBV_WR_RDMA_READ && in.opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD) {
    out.send_flags &= ~RDMADEV_SEND_INLINE;
  }
  out.imm_data = in.opcode == IBV_WR_SEND_WITH_INV ? in.invalidate_rkey : be32toh(in.imm_data);
  const int error = translate_elements(in, out);
  if (type == IBV_QPT_UD) {
    out.wr.ud = {native_of(in.wr.ud.ah), in.wr.ud.remote_qpn & qp_number_mask,
                 in.wr.ud.remote_qkey};
  } else if (is_atomic(out)) {
    out.wr.atomic = {in.wr.atomic.remote_addr, in.wr.atomic.rkey, in.wr.atomic.compare_add,
                     in.wr.atomic.swap};
    if (error == 0 && out.num_sge <= qp.cap.max_send_sge) {
      spare = atomic_element({out.sg_list, out.num_sge});
      out.sg_list = &spare;
      out.num_sge = 1;
    }
  } else {
    out.wr.rdma = {in.wr.rdma.remote_addr, in.wr.rdma.rkey};
  }
  return error;
}

int post_translated(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** bad) {
  const Call call = call_on(qp, "ibv_post_send");
  std::array<rdmadev_sge, burst_size> spares;
  return post_list<rdmadev_send_wr>(
      call, self(qp).native, list, bad,
      [&](const ibv_send_wr& in, rdmadev_send_wr& out, size_t place) {
        return translate_send(self(qp), in, out, spares[place]);
      },
      rdmadev_post_send,
      [&](const rdmadev_send_wr& request) { return send_refusal(call, self(qp), request); });
}

int post_translated(ibv_qp* qp, ibv_recv_wr* list, ibv_recv_wr** bad) {
  const Call call = call_on(qp, "ibv_post_recv");
  return post_list<rdmadev_recv_wr>(call, self(qp).native, list, bad, translate_receive,
                                    rdmadev_post_recv, [&](const rdmadev_recv_wr&) {
                                      // To libmlx5, a queue that does not exist is full.
                                      const int error = refusal(call);
                                      return self(qp).cap.max_recv_wr == 0 ? ENOMEM : error;
                                    });
}

int post_translated(ibv_srq* srq, ibv_recv_wr* list, ibv_recv_wr** bad) {
  const Call call = call_on(srq, "ibv_post_srq_recv");
  return post_list<rdmadev_recv_wr>(call, self(srq).native, list, bad, translate_receive,
                                    rdmadev_post_srq_recv,
                                    [&](const rdmadev_recv_wr&) { return refusal(call); });
}

int post_guarded(ibv_qp* handle, ibv_send_wr* list, ibv_send_wr** bad,
                 int (*post)(ibv_qp*, ibv_send_wr*, ibv_send_wr**)) {
  Qp& qp = self(handle);
  ibv_send_wr* refused = list;
  const int error = through(qp.gate, qp.batch.section, [&] {
    const int result = post(handle, list, &refused);
    for (ibv_send_wr* posted = list; qp.is_watched && posted != (result != 0 ? refused : nullptr);
         posted = posted->next) {
      note_post(qp, posted->send_flags);
    }
    return result;
  });
  return error != 0 ? failed_at(refused, bad, error) : 0;
}

void add_post_calls(verbs_context& table) {
  table.context.ops.post_send = with_shift<Verb::send, post_sends>();
  table.context.ops.post_recv = with_shift<Verb::other, &post_receives<ibv_qp>>();
  table.context.ops.post_srq_recv = with_shift<Verb::other, &post_receives<ibv_srq>>();
  // These may raise an event at once, so they never skip the guards.
  table.post_srq_ops = [](ibv_srq* srq, ibv_ops_wr* list, ibv_ops_wr** bad) {
    return post_guarded(srq, list, bad, post_tag_operations);
  };
}

}  // namespace compat
