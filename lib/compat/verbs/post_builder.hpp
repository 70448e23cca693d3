// The extended way to post. The calls build requests, and ibv_wr_complete() posts all or none.
//
// A Builder keeps the requests. DirectBuilder writes them into the send queue, for a card that
// reads nothing before the doorbell. CopyingBuilder keeps them aside, and suits any driver.
#pragma once

#include "lib/compat/verbs/post.hpp"

namespace compat {

// The arguments of the call that begins a transfer.
struct Operands {
  uint32_t word = 0;
  uint32_t rkey = 0;
  uint64_t address = 0;
  uint64_t compare_add = 0;
  uint64_t swap = 0;
};

// The batch will fail. It goes on taking calls, which do nothing.
[[gnu::cold, gnu::noinline]] void spoil(Qp& qp, int error, const char* reason);
[[gnu::cold, gnu::noinline]] void spoil_by_refusal(Qp& qp);
// Says why a setter has found no request that takes its data.
[[gnu::cold, gnu::noinline]] void refuse_data(Qp& qp);
// Looks again for room, which polling may have made since the batch was started.
bool find_room(Qp& qp, uint32_t (*room_of)(const Qp&));

// For a thread that the gate does not favour.
[[gnu::noinline]] void start_guarded(Qp& qp, void (*start)(Qp&));
[[gnu::noinline]] int complete_guarded(Qp& qp, int (*complete)(Qp&));

inline uint8_t flags_of(const Qp& qp) { return qp.wr_flags % IBV_SEND_INLINE; }

struct CopyingBuilder {
  static void allocate(Qp& qp);
  static constexpr bool may_post(uint32_t /*opcode*/) { return true; }
  static bool is_datagram(const Qp& qp) { return qp.qp_base.qp_type == IBV_QPT_UD; }
  static uint32_t room_of(const Qp& qp) {
    return qp.cap.max_send_wr - (qp.batch.newest - qp.batch.requests.get());
  }

  template <rdmadev_wr_opcode opcode>
  static void begin(Qp& qp, Operands operands) {
    rdmadev_send_wr& request = *++qp.batch.newest;
    request = {
        .wr_id = qp.wr_id,
        .opcode = opcode,
        .send_flags = flags_of(qp),
        .imm_data = operands.word,
        .wr = {.atomic = {operands.address, operands.rkey, operands.compare_add, operands.swap}}};
  }
  static void change_key(Qp& qp, const rdmadev_send_wr& request) { *++qp.batch.newest = request; }
  static void set_address(Qp& qp, const rdmadev::Destination& to) {
    qp.batch.newest->wr.ud = {const_cast<rdmadev_ah*>(to.ah), to.qpn, to.qkey};
  }
  static void set_srq(Qp& qp, uint32_t number) { qp.batch.newest->remote_srqn = number; }
  static void set_element(Qp& qp, ibv_sge element) { set_elements(qp, {&element, 1}); }
  static void set_elements(Qp& qp, std::span<const ibv_sge> elements);
  static void set_inline(Qp& qp, std::span<const ibv_data_buf> pieces);

  static bool post_if_usual(Qp& /*qp*/) { return false; }
  static int post(Qp& qp);
  static void discard(Qp& qp) { qp.batch.newest = qp.batch.requests.get(); }
};

// Besides what rings/posting.hpp asks, the Sender has the steps of writing a WQE, and its send
// queue can take_back() what no doorbell has announced.
template <class Sender>
struct DirectBuilder {
  static void allocate(Qp& /*qp*/) {}
  static constexpr bool may_post(uint32_t opcode) {
    return (rdmadev::opcodes_of(Sender::qp_type) >> opcode & 1) != 0;
  }
  static constexpr bool is_datagram(const Qp& /*qp*/) { return Sender::qp_type == RDMADEV_QPT_UD; }
  static uint32_t room_of(const Qp& qp) { return native(qp).send.room(); }

  template <rdmadev_wr_opcode opcode>
  static void begin(Qp& qp, Operands operands) {
    constexpr rdmadev::RequestForm form = rdmadev::kinds_by_opcode[opcode].form;
    const auto& recipe = Sender::recipe(opcode, flags_of(qp));
    const Wqe wqe = Sender::open(native(qp).send.cursor, recipe, qp.wr_id, operands.word);
    new (&qp.batch.wqe) Wqe{wqe};
    qp.batch.data_offset = Sender::recipe(opcode, 0).data_offset;
    Sender::set_srq(wqe, 0);
    if constexpr (form != rdmadev::RequestForm::message) {
      Sender::set_remote(wqe, rdmadev::remote_memory(operands.address, operands.rkey));
    }
    if constexpr (form == rdmadev::RequestForm::atomic) {
      Sender::set_operands(wqe, Sender::recipe(opcode, 0),
                           rdmadev::Vector64{operands.compare_add, operands.swap});
    }
  }

  static void change_key(Qp& qp, const rdmadev_send_wr& request) {
    if (!Sender::write_rare(native(qp), request)) [[unlikely]] {
      spoil_by_refusal(qp);
    }
  }

  static void set_address(Qp& qp, const rdmadev::Destination& to) {
    if constexpr (Sender::qp_type == RDMADEV_QPT_UD) {
      if (!Sender::set_destination(native(qp), newest(qp), to)) [[unlikely]] {
        spoil(qp, EINVAL, "a datagram has no address");
      }
    }
  }

  static void set_srq(Qp& qp, uint32_t number) {
    if (const Wqe wqe = newest(qp); wqe.start != nullptr) {
      Sender::set_srq(wqe, number);
    }
  }

  static void set_element(Qp& qp, ibv_sge element) {
    if (!rdmadev::fits_segment(element.length)) [[unlikely]] {
      return set_odd_element(qp, element.length);
    }
    const rdmadev::Vector64 whole{element.addr, element.length | uint64_t{element.lkey} << 32};
    Sender::close_with_element(native(qp).send.cursor, newest(qp), qp.batch.data_offset,
                               rdmadev::scatter_entry_of(whole));
  }

  static void set_elements(Qp& qp, std::span<const ibv_sge> elements) {
    if (!Sender::close_with_elements(native(qp).send.cursor, newest(qp), qp.batch.data_offset,
                                     elements)) [[unlikely]] {
      spoil(qp, EINVAL, "an element is 2 GiB or longer");
    }
  }

  static void set_inline(Qp& qp, std::span<const ibv_data_buf> pieces) {
    if (!Sender::close_with_inline_data(native(qp), native(qp).send.cursor, newest(qp),
                                        qp.batch.data_offset, pieces)) [[unlikely]] {
      spoil(qp, ENOMEM, "more inline data than the QP was created for");
    }
  }

  static bool post_if_usual(Qp& qp) {
    auto& driver = native(qp);
    if (!driver.send.has_unannounced() || !driver.takes_sends.load(std::memory_order_acquire))
        [[unlikely]] {
      return false;
    }
    Sender::ring(driver);
    return true;
  }

  static int post(Qp& qp) {
    if (!native(qp).send.has_unannounced() || post_if_usual(qp)) {
      return 0;
    }
    const bool is_early = qp.native->state < RDMADEV_QPS_RTS;
    if (!is_early) {
      Sender::ring(native(qp));
    }
    // An empty post gives the reason of a QP before RTS, and starts the flush of a stranded one.
    rdmadev_post_send(qp.native, nullptr, 0);
    if (is_early) {
      spoil_by_refusal(qp);
    }
    return qp.batch.error;
  }

  static void discard(Qp& qp) { native(qp).send.take_back(); }

 private:
  using Wqe = typename Sender::OpenWqe;
  static_assert(sizeof(Wqe) <= sizeof(Batch::wqe));

  static auto& native(const Qp& qp) { return static_cast<typename Sender::Qp&>(*qp.native); }
  static Wqe newest(const Qp& qp) {
    return *std::launder(reinterpret_cast<const Wqe*>(&qp.batch.wqe));
  }

  [[gnu::noinline]] static void set_odd_element(Qp& qp, uint32_t length) {
    const ibv_sge element{.length = length};
    set_elements(qp, {&element, 1});
  }
};

// libibverbs' calls, and the rules that hold for every Builder.
template <class Builder>
struct BuilderCalls {
  static void add_to(Qp& qp) {
    Builder::allocate(qp);
    qp.wr_start = start;
    qp.wr_complete = with_shift<Verb::send, &complete>();
    qp.wr_abort = abort;
    add_operations(qp);
    add_setters(qp);
  }

  static void open(Qp& qp) {
    qp.batch.is_open.store(true, std::memory_order_relaxed);
    qp.batch.room = Builder::room_of(qp);
  }

  [[gnu::flatten]] static void start(ibv_qp_ex* handle) {
    Qp& qp = self(handle);
    if (ThreadSlot& slot = qp.gate.slot(); slot.enter()) [[likely]] {
      if (!qp.batch.is_open.load(std::memory_order_acquire)) [[likely]] {
        open(qp);
        return slot.leave();
      }
      slot.leave();
    }
    start_guarded(qp, [](Qp& same) { open(same); });
  }

  static bool is_unfinished(const Qp& qp) {
    return qp.batch.wants != Batch::nothing || (Builder::is_datagram(qp) && qp.batch.lacks_address);
  }

  // Ends a request that has not had all its setters.
  [[gnu::noinline]] static void finish(Qp& qp) {
    if (qp.batch.lacks_address) {
      spoil(qp, EINVAL, "a datagram has no address");
    } else if (qp.batch.wants == Batch::atomic_result) {
      spoil(qp, EINVAL, "an atomic has no place for its result");
    } else if (std::exchange(qp.batch.wants, Batch::nothing) != Batch::nothing) {
      Builder::set_elements(qp, {});
    }
  }

  static bool is_allowed(const Qp& qp, uint32_t opcode) {
    // Each operation's flag is 1 << its opcode.
    return Builder::may_post(opcode) && (qp.operations >> opcode & 1) != 0;
  }
  static bool is_ready(const Qp& qp, uint32_t opcode) {
    return !is_unfinished(qp) && qp.batch.room != 0 && is_allowed(qp, opcode);
  }

  [[gnu::noinline]] static bool make_ready(Qp& qp, uint32_t opcode) {
    finish(qp);
    if (!is_allowed(qp, opcode)) {
      spoil(qp, EINVAL, "the QP cannot do that operation, or it is not among its send_ops_flags");
    }
    return qp.batch.error == 0 && (qp.batch.room != 0 || find_room(qp, Builder::room_of));
  }

  template <rdmadev_wr_opcode opcode>
  static void begin_now(Qp& qp, Operands operands) {
    constexpr rdmadev::RequestForm form = rdmadev::kinds_by_opcode[opcode].form;
    --qp.batch.room;
    qp.batch.wants = form == rdmadev::RequestForm::atomic ? Batch::atomic_result
                     : rdmadev::may_be_inline(opcode)     ? Batch::any_data
                                                          : Batch::elements;
    if (Builder::is_datagram(qp)) {
      qp.batch.lacks_address = true;
    }
    Builder::template begin<opcode>(qp, operands);
  }

  template <rdmadev_wr_opcode opcode>
  [[gnu::noinline]] static void begin_later(Qp& qp, uint32_t rkey, uint64_t address, uint32_t word,
                                            uint64_t compare_add, uint64_t swap) {
    if (make_ready(qp, opcode)) {
      begin_now<opcode>(qp, {word, rkey, address, compare_add, swap});
    }
  }

  template <rdmadev_wr_opcode opcode>
  [[gnu::flatten, gnu::always_inline]] static void begin(ibv_qp_ex* handle, Operands with) {
    Qp& qp = self(handle);
    if (is_ready(qp, opcode)) [[likely]] {
      return begin_now<opcode>(qp, with);
    }
    begin_later<opcode>(qp, with.rkey, with.address, with.word, with.compare_add, with.swap);
  }

  static void change_key(Qp& qp, rdmadev_send_wr& request) {
    if (is_ready(qp, request.opcode) || make_ready(qp, request.opcode)) {
      --qp.batch.room;
      request.wr_id = qp.wr_id;
      request.send_flags = flags_of(qp);
      Builder::change_key(qp, request);
    }
  }

  [[gnu::flatten]] static void set_element(ibv_qp_ex* handle, uint32_t lkey, uint64_t address,
                                           uint32_t length) {
    Qp& qp = self(handle);
    const Batch::Wants wanted = std::exchange(qp.batch.wants, Batch::nothing);
    if (wanted == Batch::nothing) [[unlikely]] {
      return refuse_data(qp);
    }
    if (wanted == Batch::atomic_result && length != 0) [[unlikely]] {
      length = sizeof(uint64_t);  // as atomic_element() has it
    }
    Builder::set_element(qp, {address, length, lkey});
  }

  [[gnu::noinline]] static void set_atomic_result(Qp& qp, size_t count, const ibv_sge* list) {
    const rdmadev_sge joined = atomic_element({reinterpret_cast<const rdmadev_sge*>(list), count});
    Builder::set_element(qp, std::bit_cast<ibv_sge>(joined));
  }

  [[gnu::flatten]] static void set_elements(ibv_qp_ex* handle, size_t count, const ibv_sge* list) {
    Qp& qp = self(handle);
    const Batch::Wants wanted = std::exchange(qp.batch.wants, Batch::nothing);
    if (count > qp.cap.max_send_sge) [[unlikely]] {
      return spoil(qp, ENOMEM, "more elements than the QP was created for");
    }
    if (wanted == Batch::nothing) [[unlikely]] {
      return refuse_data(qp);
    }
    wanted == Batch::atomic_result ? set_atomic_result(qp, count, list)
                                   : Builder::set_elements(qp, {list, count});
  }

  // The program may reuse its buffers as soon as this returns.
  [[gnu::flatten]] static void set_inline(ibv_qp_ex* handle, size_t count,
                                          const ibv_data_buf* list) {
    Qp& qp = self(handle);
    if (std::exchange(qp.batch.wants, Batch::nothing) != Batch::any_data) [[unlikely]] {
      return spoil(qp, EINVAL, "only a SEND or a WRITE can be inline, and each has its data once");
    }
    Builder::set_inline(qp, {list, count});
  }

  [[gnu::flatten]] static void set_inline_piece(ibv_qp_ex* qp, void* address, size_t length) {
    const ibv_data_buf piece{address, length};
    set_inline(qp, 1, &piece);
  }

  static void close(Qp& qp) { qp.batch.is_open.store(false, std::memory_order_release); }

  // It needs the gate.
  [[gnu::noinline]] static int complete_any(Qp& qp) {
    finish(qp);
    const int error = qp.batch.error != 0 ? qp.batch.error : Builder::post(qp);
    Builder::discard(qp);
    qp.batch.error = 0;
    close(qp);
    return error;
  }

  [[gnu::flatten]] static int complete(ibv_qp_ex* handle) {
    Qp& qp = self(handle);
    if (ThreadSlot& slot = qp.gate.slot(); slot.enter()) [[likely]] {
      int error = 0;
      if (!is_unfinished(qp) && qp.batch.error == 0 && Builder::post_if_usual(qp)) [[likely]] {
        close(qp);
      } else {
        error = complete_any(qp);
      }
      slot.leave();
      return error;
    }
    return complete_guarded(qp, complete_any);
  }

  static void abort(ibv_qp_ex* handle) {
    spoil(self(handle), ECANCELED, nullptr);
    complete(handle);
  }

  static void add_operations(ibv_qp_ex& calls) {
    calls.wr_send = [](ibv_qp_ex* qp) { begin<RDMADEV_WR_SEND>(qp, {}); };
    calls.wr_send_imm = [](ibv_qp_ex* qp, __be32 immediate) {
      begin<RDMADEV_WR_SEND_WITH_IMM>(qp, {be32toh(immediate)});
    };
    calls.wr_send_inv = [](ibv_qp_ex* qp, uint32_t rkey) {
      begin<RDMADEV_WR_SEND_WITH_INV>(qp, {rkey});
    };
    calls.wr_rdma_read = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
      begin<RDMADEV_WR_RDMA_READ>(qp, {0, rkey, address});
    };
    calls.wr_rdma_write = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
      begin<RDMADEV_WR_RDMA_WRITE>(qp, {0, rkey, address});
    };
    calls.wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, __be32 immediate) {
      begin<RDMADEV_WR_RDMA_WRITE_WITH_IMM>(qp, {be32toh(immediate), rkey, address});
    };
    calls.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t compare,
                                 uint64_t swap) {
      begin<RDMADEV_WR_ATOMIC_CMP_AND_SWP>(qp, {0, rkey, address, compare, swap});
    };
    calls.wr_atomic_fetch_add = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t add) {
      begin<RDMADEV_WR_ATOMIC_FETCH_AND_ADD>(qp, {0, rkey, address, add});
    };
    calls.wr_local_inv = [](ibv_qp_ex* qp, uint32_t rkey) {
      rdmadev_send_wr request{.opcode = RDMADEV_WR_LOCAL_INV, .invalidate_rkey = rkey};
      change_key(self(qp), request);
    };
    calls.wr_bind_mw = [](ibv_qp_ex* qp, ibv_mw* mw, uint32_t rkey, const ibv_mw_bind_info* info) {
      rdmadev_send_wr request{.opcode = RDMADEV_WR_BIND_MW};
      fill_bind(request, mw, rkey, *info);
      change_key(self(qp), request);
    };
  }

  static void add_setters(ibv_qp_ex& calls) {
    calls.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* ah, uint32_t qpn, uint32_t qkey) {
      if (std::exchange(self(qp).batch.lacks_address, false)) [[likely]] {
        Builder::set_address(self(qp), {native_of(ah), qpn & qp_number_mask, qkey});
      }
    };
    calls.wr_set_xrc_srqn = [](ibv_qp_ex* qp, uint32_t srqn) {
      if (self(qp).batch.error == 0) [[likely]] {
        Builder::set_srq(self(qp), srqn);
      }
    };
    calls.wr_set_sge = set_element;
    calls.wr_set_sge_list = set_elements;
    calls.wr_set_inline_data_list = set_inline;
    calls.wr_set_inline_data = set_inline_piece;
  }
};

template <class Poster, class Builder>
void send_with(Qp& qp) {
  qp.post_sends = enter_and_post<Poster>;
  if (qp.has_builder) {
    BuilderCalls<Builder>::add_to(qp);
  }
}

}  // namespace compat
