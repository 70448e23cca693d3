// The classic and the extended way to poll. Where a driver allows it, completions go from its ring
// straight into the program's structures.
#pragma once

#include <endian.h>

#include "lib/compat/verbs/objects.hpp"
#include "lib/compat/verbs/shift.hpp"
#include "lib/rdmadev/rings/polling.hpp"

namespace compat {

// Statuses, opcodes and flags have the same numbers on both sides.
inline ibv_wc translate_common(const rdmadev_wc& in) {
  return {.wr_id = in.wr_id,
          .status = static_cast<ibv_wc_status>(in.status),
          .opcode = static_cast<ibv_wc_opcode>(in.opcode),
          .byte_len = in.byte_len,
          .qp_num = in.qp_num,
          .wc_flags = in.wc_flags};
}

inline void add_sender(const rdmadev_wc& in, ibv_wc& out) {
  out.src_qp = in.ud.src_qp;
  out.slid = in.ud.slid;
  out.dlid_path_bits = in.ud.slid != 0 ? in.ud.path_bits : 0;
  // On RoCE, libmlx5 gives the kind of header here, and UCX counts on it.
  out.sl = in.ud.slid != 0 || in.ud.ip_version == 0 ? in.ud.sl : in.ud.ip_version == 6 ? 1 : 2;
}

inline ibv_wc translate(const rdmadev_wc& in) {
  ibv_wc out = translate_common(in);
  if (in.status != RDMADEV_WC_SUCCESS) [[unlikely]] {
    out.vendor_err = in.vendor_err;
  } else if (in.opcode >= RDMADEV_WC_RECV && (in.wc_flags & RDMADEV_WC_TM_MATCH) == 0) {
    out.imm_data = (in.wc_flags & RDMADEV_WC_WITH_IMM) != 0 ? htobe32(in.imm_data) : in.imm_data;
    add_sender(in, out);
  }
  return out;
}

// Under --verbose.
[[gnu::cold, gnu::noinline]] void explain_failure(const rdmadev_wc& completion);

}  // namespace compat

template <>
struct rdmadev::CompletionWriter<ibv_wc> {
  static void put_send(ibv_wc& to, Vector32 head, uint32_t byte_len) {
    constexpr int zero = offsetof(rdmadev_wc, status);
    constexpr int opcode = offsetof(rdmadev_wc, opcode);
    store(&to, pick_bytes<0, 1, 2, 3, 4, 5, 6, 7, zero, zero, zero, zero, opcode, zero, zero, zero>(
                   head));
    store(&to.vendor_err, Vector32{0, byte_len, 0, head[2]});
    store(&to.src_qp, Vector32{});
  }

  static void put_receive(ibv_wc& to, CompletionHalves halves) {
    put_send(to, halves.head, halves.rest[0]);
    const uint32_t flags = to.wc_flags = std::bit_cast<Vector16>(halves.head)[7];
    to.imm_data = (flags & RDMADEV_WC_WITH_IMM) != 0 ? htobe32(halves.rest[1]) : halves.rest[1];
    if (const uint64_t sender = std::bit_cast<Vector64>(halves.rest)[1]; sender != 0) {
      compat::add_sender({.ud = std::bit_cast<decltype(rdmadev_wc::ud)>(sender)}, to);
    }
  }

  static void put(ibv_wc& to, const rdmadev_wc& completion) {
    to = compat::translate(completion);
    if (completion.status != RDMADEV_WC_SUCCESS) [[unlikely]] {
      compat::explain_failure(completion);
    }
  }
};

namespace compat {

// It needs the gate, and also gives the completions that software makes.
[[gnu::noinline]] int poll_translated(ibv_cq* cq, int wanted, ibv_wc* out);

// These are for a thread that the gate does not favour, and for the polls at which the device gets
// its turn.
[[gnu::noinline]] int poll_guarded(ibv_cq* cq, int wanted, ibv_wc* out,
                                   int (*poll)(ibv_cq*, int, ibv_wc*));
[[gnu::noinline]] int read_guarded(ibv_cq_ex* handle, bool is_first);
[[gnu::cold, gnu::noinline]] int refuse_attribute(ibv_cq_ex* handle);

inline void show_current(Cq& cq, bool is_first) {
  cq.wr_id = cq.current.wr_id;
  cq.status = static_cast<ibv_wc_status>(cq.current.status);
  if (is_first) {
    cq.reading.open();
  }
}

using rdmadev::Read;

// A Poller has poll(), as ibv_poll_cq(), and read(), which may take a completion if that is all
// that a poll for `wanted` would give.
struct TranslatingPoller {
  static int poll(ibv_cq* cq, int wanted, ibv_wc* out) { return poll_translated(cq, wanted, out); }
  static Read read(rdmadev_cq& /*cq*/, ibv_wc* /*out*/, int /*wanted*/) { return Read::declined; }
  static Read read(rdmadev_cq& cq, rdmadev_wc* out, int /*wanted*/) {
    return cq.poll(&cq, out, 1) != 0 ? Read::taken : Read::empty;
  }
};

// The driver's CQ is a PolledQueue.
template <class Native>
struct DirectPoller {
  static int poll(ibv_cq* handle, int wanted, ibv_wc* out) {
    auto& cq = static_cast<Native&>(*self(handle).native);
    if (cq.expects_software_completions.load(std::memory_order_acquire) ||
        static_cast<unsigned>(wanted) > UINT16_MAX) [[unlikely]] {
      return poll_translated(handle, wanted, out);
    }
    return cq.has_entry() ? cq.poll_runs(out, wanted) : 0;
  }

  static Read read(rdmadev_cq& handle, auto* out, int wanted) {
    auto& cq = static_cast<Native&>(handle);
    if (cq.expects_software_completions.load(std::memory_order_acquire)) [[unlikely]] {
      return Read::declined;
    }
    return cq.poll_alone(out, wanted);
  }
};

template <class Poller>
[[gnu::noinline]] int poll_and_leave(ibv_cq* handle, int wanted, ibv_wc* out, ThreadSlot& slot) {
  const int count = Poller::poll(handle, wanted, out);
  slot.leave();
  return count;
}

template <class Poller>
[[gnu::flatten]] int enter_and_poll(ibv_cq* handle, int wanted, ibv_wc* out) {
  if (ThreadSlot& slot = self(handle).gate.slot(); slot.enter()) [[likely]] {
    if (rdmadev_cq& cq = *self(handle).native; --cq.polls_until_progress >= 0) [[likely]] {
      const Read result = Poller::read(cq, out, wanted);
      if (result == Read::declined) {
        return poll_and_leave<Poller>(handle, wanted, out, slot);
      }
      slot.leave();
      return result == Read::taken ? 1 : 0;
    }
    slot.leave();
  }
  return poll_guarded(handle, wanted, out, Poller::poll);
}

// ibv_start_poll() and, without the attribute, ibv_next_poll().
template <class Poller, class... Attribute>
[[gnu::flatten]] int enter_and_read(ibv_cq_ex* handle, Attribute... attribute) {
  constexpr bool is_first = sizeof...(attribute) != 0;
  const ibv_poll_cq_attr* const first{attribute...};
  if (is_first && first->comp_mask != 0) [[unlikely]] {
    return refuse_attribute(handle);
  }
  Cq& cq = self(handle);
  if (ThreadSlot& slot = cq.gate.slot(); slot.enter()) [[likely]] {
    rdmadev_cq& native = *cq.native;
    const bool may_read =
        !is_first || (!cq.reading.is_open() && --native.polls_until_progress >= 0);
    const Read result = may_read ? Poller::read(native, &cq.current, 1) : Read::declined;
    if (result == Read::taken) [[likely]] {
      show_current(cq, is_first);
      slot.leave();
      return 0;
    }
    slot.leave();
    if (result == Read::empty) {
      return ENOENT;
    }
  }
  return read_guarded(handle, is_first);
}

template <class Poller>
void poll_with(Cq& cq) {
  cq.poll = enter_and_poll<Poller>;
  constexpr decltype(cq.start_poll) start = enter_and_read<Poller, ibv_poll_cq_attr*>;
  cq.start_poll = with_shift<Verb::start_poll, start>();
  cq.next_poll = enter_and_read<Poller>;
}

}  // namespace compat
