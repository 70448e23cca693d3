// The classic way to post. Where a driver allows it, WQEs are written straight from the program's
// list. Otherwise, and from the first request that the driver refuses, the list is translated.
#pragma once

#include <endian.h>

#include "lib/compat/verbs/objects.hpp"
#include "lib/compat/verbs/shift.hpp"
#include "lib/rdmadev/rings/receive_ring.hpp"

namespace compat {

// Like libmlx5, this overlooks unknown flags and IBV_SEND_IP_CSUM.
inline uint8_t native_flags(const ibv_send_wr& request) {
  return request.send_flags % IBV_SEND_IP_CSUM;
}

inline bool changes_key(const ibv_send_wr& request) {
  return request.opcode == IBV_WR_LOCAL_INV || request.opcode == IBV_WR_BIND_MW;
}

// It sets only the fields that such a request has.
inline void translate_key_change(const ibv_send_wr& in, rdmadev_send_wr& out) {
  out.wr_id = in.wr_id;
  out.num_sge = 0;
  out.opcode = in.opcode;
  out.send_flags = native_flags(in);
  if (in.opcode == IBV_WR_BIND_MW) {
    fill_bind(out, in.bind_mw.mw, in.bind_mw.rkey, in.bind_mw.bind_info);
  } else {
    out.invalidate_rkey = in.invalidate_rkey;
  }
}

// Gives 0 or errno. An atomic's element may get a copy in `spare`.
[[gnu::noinline]] int translate_send(const Qp& qp, const ibv_send_wr& in, rdmadev_send_wr& out,
                                     rdmadev_sge& spare);

// These need the queue's gate.
[[gnu::noinline]] int post_translated(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** bad);
[[gnu::noinline]] int post_translated(ibv_qp* qp, ibv_recv_wr* list, ibv_recv_wr** bad);
[[gnu::noinline]] int post_translated(ibv_srq* srq, ibv_recv_wr* list, ibv_recv_wr** bad);

// As rdmadev::SendView.
class VerbsSendView {
 public:
  VerbsSendView(const Qp& qp, const ibv_send_wr& request) : qp_(qp), request_(request) {}

  bool has_kind() const { return (request_.opcode | request_.send_flags) < 16; }
  size_t kind_times_16() const { return (request_.send_flags * 16 + request_.opcode) * 16; }
  std::pair<uint64_t, unsigned> shape() const {
    static_assert(offsetof(ibv_send_wr, opcode) == offsetof(ibv_send_wr, num_sge) + 4);
    return {rdmadev::load<uint64_t>(&request_.num_sge), request_.send_flags};
  }

  uint64_t id() const { return request_.wr_id; }
  uint32_t imm_or_rkey() const {
    return request_.opcode >= IBV_WR_LOCAL_INV ? request_.invalidate_rkey
                                               : be32toh(request_.imm_data);
  }
  std::span<const ibv_sge> elements() const {
    return {request_.sg_list, static_cast<unsigned>(request_.num_sge)};
  }
  rdmadev::Vector32 remote() const { return rdmadev::load<rdmadev::Vector32>(&request_.wr.rdma); }
  rdmadev::Vector32 atomic_remote() const {
    return rdmadev::remote_memory(request_.wr.atomic.remote_addr, request_.wr.atomic.rkey);
  }
  rdmadev::Vector64 atomic_operands() const {
    return rdmadev::load<rdmadev::Vector64>(&request_.wr.atomic.compare_add);
  }
  uint32_t srq_number() const { return request_.qp_type.xrc.remote_srqn; }
  rdmadev::Destination destination() const {
    const auto& to = request_.wr.ud;
    return {native_of(to.ah), to.remote_qpn & qp_number_mask, to.remote_qkey};
  }

  bool as_native(const auto& function) const {
    rdmadev_send_wr native;
    if (changes_key(request_)) {
      translate_key_change(request_, native);
      return function(native);
    }
    rdmadev_sge spare;
    return translate_send(qp_, request_, native, spare) == 0 && function(native);
  }

 private:
  static_assert(rdmadev::wr_opcode_limit == 16 && rdmadev::send_flags_limit == 16);

  const Qp& qp_;
  const ibv_send_wr& request_;
};

// As rdmadev::RequestArray.
template <class Request>
struct RequestList {
  bool empty() const { return next == nullptr || left == 0; }
  const Request& front() const { return *next; }
  VerbsSendView view() const { return {*qp, *next}; }
  void pop() {
    next = next->next;
    --left;
  }

  Request* next;
  size_t left;
  const Qp* qp = nullptr;
};

template <class Request>
int failed_at(Request* request, Request** bad, int error) {
  if (bad != nullptr) {
    *bad = request;
  }
  return error;
}

// These run `post` for a thread that the gate does not favour.
[[gnu::noinline]] int post_guarded(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** bad,
                                   int (*post)(ibv_qp*, ibv_send_wr*, ibv_send_wr**));

template <class Handle, class Request>
[[gnu::noinline]] int post_guarded(Handle* queue, Request* list, Request** bad,
                                   int (*post)(Handle*, Request*, Request**)) {
  Request* refused = list;
  const int error = through(self(queue).gate, [&] { return post(queue, list, &refused); });
  return error != 0 ? failed_at(refused, bad, error) : 0;
}

template <class Poster, class Handle, class Request>
[[gnu::noinline, gnu::flatten]] int post_and_leave(Handle* queue, Request* list, Request** bad,
                                                   ThreadSlot& slot) {
  const int result = Poster::post(queue, list, bad);
  slot.leave();
  return result;
}

// What a program's call reaches. A Poster has post_alone(), which may decline and then does
// nothing, and post(), which takes any list.
template <class Poster, class Handle, class Request>
[[gnu::flatten]] int enter_and_post(Handle* queue, Request* list, Request** bad) {
  ThreadSlot& slot = self(queue).gate.slot();
  if (!slot.enter()) [[unlikely]] {
    return post_guarded(queue, list, bad, Poster::post);
  }
  if constexpr (std::is_same_v<Request, ibv_send_wr>) {
    if (self(queue).batch.section.is_open()) [[unlikely]] {
      slot.leave();
      return post_guarded(queue, list, bad, Poster::post);
    }
  }
  if (list == nullptr || list->next != nullptr || !Poster::post_alone(self(queue), *list)) {
    return post_and_leave<Poster>(queue, list, bad, slot);
  }
  slot.leave();
  return 0;
}

template <class Handle, class Request>
struct TranslatingPoster {
  static bool post_alone(const auto& /*queue*/, const Request& /*request*/) { return false; }
  static int post(Handle* queue, Request* list, Request** bad) {
    return post_translated(queue, list, bad);
  }
};

template <class Sender>
struct SendPoster {
  static typename Sender::Qp& native(const Qp& qp) {
    return static_cast<typename Sender::Qp&>(*qp.native);
  }
  static bool is_ready(const Qp& qp) {
    return qp.native->takes_sends.load(std::memory_order_acquire);
  }

  static bool post_alone(const Qp& qp, const ibv_send_wr& request) {
    auto& driver = native(qp);
    return is_ready(qp) && rdmadev::post_alone<Sender>(driver, VerbsSendView{qp, request});
  }

  [[gnu::flatten]] static int post(ibv_qp* handle, ibv_send_wr* list, ibv_send_wr** bad) {
    if (const Qp& qp = self(handle); is_ready(qp)) [[likely]] {
      RequestList<ibv_send_wr> requests{list, native(qp).send.room(), &qp};
      rdmadev::post_requests<Sender>(native(qp), requests);
      list = requests.next;
    }
    return list == nullptr ? 0 : post_translated(handle, list, bad);
  }
};

// `queue` is the member of the driver's QP or SRQ that is one of rings/receive_ring.hpp.
template <class Handle, class Native, auto queue>
struct ReceivePoster {
  static bool is_ready(const Qp& qp) {
    return qp.native->takes_receives.load(std::memory_order_acquire);
  }
  static bool is_ready(const Srq& /*srq*/) { return true; }
  static auto& ring_of(const auto& owner) { return static_cast<Native&>(*owner.native).*queue; }

  static bool post_alone(const auto& owner, const ibv_recv_wr& request) {
    return is_ready(owner) && ring_of(owner).post_alone(request);
  }

  [[gnu::flatten]] static int post(Handle* handle, ibv_recv_wr* list, ibv_recv_wr** bad) {
    if (is_ready(self(handle))) [[likely]] {
      auto& ring = ring_of(self(handle));
      RequestList<ibv_recv_wr> requests{list, ring.room()};
      ring.post_all(requests);
      list = requests.next;
    }
    return list == nullptr ? 0 : post_translated(handle, list, bad);
  }
};

}  // namespace compat
