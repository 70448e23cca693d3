// The extended way to post. The calls build requests, and ibv_wr_complete() posts all or none.
//
// A Builder keeps the requests. DirectBuilder writes them into the send queue, for a card that
// reads nothing before the doorbell. CopyingBuilder keeps them aside, and suits any driver.
#pragma once

#include "lib/compat/verbs/post.hpp"
#include "lib/rdmadev/rings/recipes.hpp"

namespace compat {

// The arguments of the call that begins a transfer.
struct Operands {
  uint32_t imm_or_rkey = 0;
  uint32_t rkey = 0;
  uint64_t address = 0;
  uint64_t compare_add = 0;
  uint64_t swap = 0;
};

// The batch will fail. It goes on taking calls, which do nothing.
[[gnu::cold, gnu::noinline]] void fail_batch(ibv_qp_ex& handle, int error, const char* reason);
[[gnu::cold, gnu::noinline]] void fail_batch_as_refused(Qp& qp);
// Says why a setter has found no request that takes its data.
[[gnu::cold, gnu::noinline]] void refuse_data(ibv_qp_ex& qp);
[[gnu::cold, gnu::noinline]] void refuse_inline_data(ibv_qp_ex& qp);
// Looks again for room, which polling may have made since the batch was started.
bool find_room(Qp& qp, uint32_t (*room_of)(const Qp&));

// For a thread that the gate does not favour.
[[gnu::noinline]] void start_guarded(ibv_qp_ex* handle, void (*start)(Qp&));
[[gnu::noinline]] int complete_guarded(ibv_qp_ex* handle, int (*complete)(Qp&));

inline void check_started(Qp& qp) {
  if (!qp.batch.section.is_open()) [[unlikely]] {
    fail_batch(qp, EINVAL, "no batch has been started");
  }
}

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
    constexpr rdmadev::RequestKind kind = rdmadev::kinds_by_opcode[opcode];
    rdmadev_send_wr& request = add(qp, opcode);
    request.num_sge = 1;
    request.imm_data = operands.imm_or_rkey;
    request.remote_srqn = 0;
    if constexpr (kind.form == rdmadev::RequestForm::atomic) {
      request.wr.atomic = {operands.address, operands.rkey, operands.compare_add, operands.swap};
    } else if constexpr (kind.form == rdmadev::RequestForm::remote) {
      request.wr.rdma = {operands.address, operands.rkey};
    }
  }
  static void change_key(Qp& qp, rdmadev_wr_opcode opcode, const auto& fill) {
    rdmadev_send_wr& request = add(qp, opcode);
    request.num_sge = 0;
    fill(request);
    const rdmadev_bind& bind = request.wr.bind;
    if (opcode == RDMADEV_WR_BIND_MW && (bind.length > longest_window || bind.mr == nullptr))
        [[unlikely]] {
      qp.batch.needs_vetting = true;
    }
  }
  static void set_address(Qp& qp, const rdmadev::Destination& to) {
    qp.batch.newest->wr.ud = {const_cast<rdmadev_ah*>(to.ah), to.qpn, to.qkey};
    qp.batch.needs_vetting |= to.ah == nullptr;
  }
  static void set_srq(Qp& qp, uint32_t number) { qp.batch.newest->remote_srqn = number; }
  static void set_element(Qp& qp, ibv_sge element) {
    *elements_of_newest(qp) = {element.addr, element.length, element.lkey};
    note_length(qp, element.length);
  }
  static void set_elements(Qp& qp, std::span<const ibv_sge> elements) {
    qp.batch.newest->num_sge = elements.size();
    rdmadev_sge* copy = elements_of_newest(qp);
    uint64_t length = 0;
    for (const ibv_sge& element : elements) {
      length += element.length;
      rdmadev::store(copy++, element);
    }
    note_length(qp, length);
  }
  static void set_piece(Qp& qp, ibv_data_buf piece) { set_pieces(qp, {&piece, 1}); }
  static void set_pieces(Qp& qp, std::span<const ibv_data_buf> pieces) {
    Batch& batch = qp.batch;
    const size_t limit = qp.cap.max_inline_data;
    std::byte* const copy = &batch.inline_data[(batch.newest - batch.requests.get()) * limit];
    size_t length = 0;
    if (!rdmadev::gather(copy, length, limit, pieces)) [[unlikely]] {
      return refuse_inline_data(qp);
    }
    batch.newest->send_flags |= RDMADEV_SEND_INLINE;
    *elements_of_newest(qp) = {reinterpret_cast<uintptr_t>(copy), static_cast<uint32_t>(length)};
  }

  static bool is_usual(const Qp& /*qp*/) { return false; }
  static void post_usual(Qp& /*qp*/) {}
  static int post(Qp& qp) {
    Batch& batch = qp.batch;
    const size_t count = batch.newest - batch.requests.get();
    // A program that tries again after ENOMEM must not send anything twice.
    if (count > 1 && (batch.needs_vetting || count > qp.native->send_room())) [[unlikely]] {
      vet(qp);
    }
    if (batch.error == 0 && qp.native->post_send(qp.native, &batch.requests[1], count) != count)
        [[unlikely]] {
      fail_batch_as_refused(qp);
    }
    return batch.error;
  }
  static void discard(Qp& qp) {
    qp.batch.newest = qp.batch.requests.get();
    qp.batch.needs_vetting = false;
  }

 private:
  // A ConnectX-4's limit, which rdmadev does not report.
  static constexpr uint64_t longest_window = uint64_t{1} << 31;

  static rdmadev_send_wr& add(Qp& qp, rdmadev_wr_opcode opcode) {
    rdmadev_send_wr& request = *++qp.batch.newest;
    request.wr_id = qp.wr_id;
    request.opcode = opcode;
    request.send_flags = flags_of(qp);
    return request;
  }
  // Each request keeps the list that allocate() has given it.
  static rdmadev_sge* elements_of_newest(Qp& qp) {
    return const_cast<rdmadev_sge*>(qp.batch.newest->sg_list);
  }
  static void note_length(Qp& qp, uint64_t length) {
    if (length > qp.batch.longest_message) [[unlikely]] {
      qp.batch.needs_vetting = true;
    }
  }
  // Fails the batch if the driver could refuse a request after it has posted those before it.
  [[gnu::cold, gnu::noinline]] static void vet(Qp& qp);
};

// Besides what rings/posting.hpp asks, the Sender has the steps of writing a WQE, and its send
// queue can discard_unposted() the WQEs written since the last doorbell.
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
    const Wqe wqe = rdmadev::kinds_by_opcode[opcode].has_imm_or_rkey
                        ? Sender::open(native(qp), recipe, qp.wr_id, operands.imm_or_rkey)
                        : Sender::open(native(qp), recipe, qp.wr_id);
    new (&qp.batch.wqe) Wqe{wqe};
    qp.batch.data_offset = Sender::recipe(opcode, 0).data_offset;
    Sender::set_srq(wqe, 0);
    if constexpr (form != rdmadev::RequestForm::message) {
      Sender::set_remote(wqe, operands.address, operands.rkey);
    }
    if constexpr (form == rdmadev::RequestForm::atomic) {
      Sender::set_operands(wqe, Sender::recipe(opcode, 0),
                           rdmadev::Vector64{operands.compare_add, operands.swap});
    }
  }

  static void change_key(Qp& qp, rdmadev_wr_opcode opcode, const auto& fill) {
    rdmadev_send_wr request;
    request.wr_id = qp.wr_id;
    request.opcode = opcode;
    request.send_flags = flags_of(qp);
    fill(request);
    if (!Sender::write_rare(native(qp), request)) [[unlikely]] {
      fail_batch_as_refused(qp);
    }
  }

  static void set_address(Qp& qp, const rdmadev::Destination& to) {
    if constexpr (Sender::qp_type == RDMADEV_QPT_UD) {
      if (!Sender::set_destination(native(qp), newest(qp), to)) [[unlikely]] {
        fail_batch(qp, EINVAL, "a datagram has no address");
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
    const Wqe wqe = newest(qp);
    const size_t offset = qp.batch.data_offset;
    *reinterpret_cast<typename Sender::DataSegment*>(wqe.start + offset) = {
        element.length, element.lkey, element.addr};
    Sender::close_with_element(native(qp), wqe, offset);
  }

  static void set_elements(Qp& qp, std::span<const ibv_sge> elements) {
    if (!Sender::close_with_elements(native(qp), newest(qp), qp.batch.data_offset, elements.data(),
                                     elements.size())) [[unlikely]] {
      set_odd_elements(qp, elements);
    }
  }

  static void set_piece(Qp& qp, ibv_data_buf piece) {
    if (!Sender::close_with_piece(native(qp), newest(qp), qp.batch.data_offset, piece))
        [[unlikely]] {
      set_odd_piece(qp, piece.length);
    }
  }

  static void set_pieces(Qp& qp, std::span<const ibv_data_buf> pieces) {
    if (!Sender::close_with_any_pieces(native(qp), newest(qp), qp.batch.data_offset, pieces))
        [[unlikely]] {
      refuse_inline_data(qp);
    }
  }

  // Such a batch needs only the doorbell.
  static bool is_usual(const Qp& qp) {
    return native(qp).send.needs_doorbell() &&
           qp.native->takes_sends.load(std::memory_order_acquire);
  }
  static void post_usual(Qp& qp) { Sender::ring(native(qp)); }

  static int post(Qp& qp) {
    if (!native(qp).send.needs_doorbell()) {
      return 0;
    }
    if (is_usual(qp)) {
      post_usual(qp);
      return 0;
    }
    const bool is_early = qp.native->state < RDMADEV_QPS_RTS;
    if (!is_early) {
      Sender::ring(native(qp));
    }
    // An empty post gives the reason of a QP before RTS, and starts the flush of a stranded one.
    rdmadev_post_send(qp.native, nullptr, 0);
    if (is_early) {
      fail_batch_as_refused(qp);
    }
    return qp.batch.error;
  }

  static void discard(Qp& qp) { native(qp).send.discard_unposted(); }

 private:
  using Wqe = typename Sender::OpenWqe;
  static_assert(sizeof(Wqe) <= sizeof(Batch::wqe));

  static auto& native(const Qp& qp) { return static_cast<typename Sender::Qp&>(*qp.native); }
  static Wqe newest(const Qp& qp) {
    return *std::launder(reinterpret_cast<const Wqe*>(&qp.batch.wqe));
  }

  // These three are for data that is empty, or too long.
  [[gnu::noinline]] static void set_odd_elements(ibv_qp_ex& handle,
                                                 std::span<const ibv_sge> elements) {
    Qp& qp = self(&handle);
    if (!Sender::close_with_any_elements(native(qp), newest(qp), qp.batch.data_offset, elements)) {
      fail_batch(qp, EINVAL, "an element is 2 GiB or longer");
    }
  }
  [[gnu::noinline]] static void set_odd_element(ibv_qp_ex& qp, uint32_t length) {
    const ibv_sge element{.length = length};
    set_odd_elements(qp, {&element, 1});
  }
  [[gnu::noinline]] static void set_odd_piece(ibv_qp_ex& qp, size_t length) {
    length == 0 ? set_odd_elements(qp, {}) : refuse_inline_data(qp);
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
    qp.batch.section.open();
    qp.batch.room = Builder::room_of(qp);
  }

  [[gnu::flatten]] static void start(ibv_qp_ex* handle) {
    Qp& qp = self(handle);
    if (ThreadSlot& slot = qp.gate.slot(); slot.enter()) [[likely]] {
      if (!qp.batch.section.is_open()) [[likely]] {
        open(qp);
        return slot.leave();
      }
      slot.leave();
    }
    start_guarded(handle, open);
  }

  static bool is_unfinished(const Qp& qp) {
    return qp.batch.wants != Batch::nothing || (Builder::is_datagram(qp) && qp.batch.lacks_address);
  }

  // Ends a request that has not had all its setters.
  [[gnu::noinline]] static void finish(Qp& qp) {
    if (qp.batch.lacks_address) {
      fail_batch(qp, EINVAL, "a datagram has no address");
    } else if (qp.batch.wants == Batch::atomic_result) {
      fail_batch(qp, EINVAL, "an atomic has no place for its result");
    } else if (std::exchange(qp.batch.wants, Batch::nothing) != Batch::nothing) {
      Builder::set_elements(qp, {});
    }
  }

  // Takes room for a request, if nothing else needs doing first.
  static bool is_ready(Qp& qp) { return !is_unfinished(qp) && --qp.batch.room >= 0; }

  [[gnu::noinline]] static bool make_ready(Qp& qp) {
    finish(qp);
    check_started(qp);
    return qp.batch.error == 0 && (qp.batch.room > 0 || find_room(qp, Builder::room_of)) &&
           is_ready(qp);
  }

  template <rdmadev_wr_opcode opcode>
  static void begin_now(Qp& qp, Operands operands) {
    constexpr rdmadev::RequestForm form = rdmadev::kinds_by_opcode[opcode].form;
    Builder::template begin<opcode>(qp, operands);
    qp.batch.wants = form == rdmadev::RequestForm::atomic ? Batch::atomic_result
                     : rdmadev::may_be_inline(opcode)     ? Batch::any_data
                                                          : Batch::elements;
    if (Builder::is_datagram(qp)) {
      qp.batch.lacks_address = true;
    }
  }

  template <auto call, class... Arguments>
  [[gnu::noinline]] static void retry(ibv_qp_ex* handle, Arguments... arguments) {
    if (make_ready(self(handle))) {
      call(self(handle), arguments...);
    }
  }

  // A call that begins a request. `call` takes the Qp, and needs room.
  template <auto call, class... Arguments>
  [[gnu::flatten]] static void begin(ibv_qp_ex* handle, Arguments... arguments) {
    if (is_ready(self(handle))) [[likely]] {
      return call(self(handle), arguments...);
    }
    retry<call>(handle, arguments...);
  }

  // Fills one of the QP's function pointers. Each operation's flag is 1 << its opcode.
  template <rdmadev_wr_opcode opcode, auto call, class... Arguments>
  static void offer(const Qp& qp, void (*&pointer)(ibv_qp_ex*, Arguments...)) {
    pointer = [](ibv_qp_ex* handle, Arguments...) {
      fail_batch(*handle, EINVAL,
                 "the QP cannot do that operation, or it is not among its send_ops_flags");
    };
    if constexpr (Builder::may_post(opcode)) {
      if ((qp.operations >> opcode & 1) != 0) {
        pointer = begin<call, Arguments...>;
      }
    }
  }

  template <rdmadev_wr_opcode opcode>
  static void send_with(Qp& qp, uint32_t imm_or_rkey) {
    begin_now<opcode>(qp,
                      {opcode == RDMADEV_WR_SEND_WITH_IMM ? be32toh(imm_or_rkey) : imm_or_rkey});
  }
  template <rdmadev_wr_opcode opcode, class... Values>
  static void with_remote(Qp& qp, uint32_t rkey, uint64_t address, Values... values) {
    begin_now<opcode>(qp, {0, rkey, address, values...});
  }
  static void send(Qp& qp) { begin_now<RDMADEV_WR_SEND>(qp, {}); }
  static void write_with_immediate(Qp& qp, uint32_t rkey, uint64_t address, __be32 immediate) {
    begin_now<RDMADEV_WR_RDMA_WRITE_WITH_IMM>(qp, {be32toh(immediate), rkey, address});
  }
  static void invalidate(Qp& qp, uint32_t rkey) {
    Builder::change_key(qp, RDMADEV_WR_LOCAL_INV,
                        [&](rdmadev_send_wr& request) { request.invalidate_rkey = rkey; });
  }
  static void bind(Qp& qp, ibv_mw* window, uint32_t rkey, const ibv_mw_bind_info* info) {
    Builder::change_key(qp, RDMADEV_WR_BIND_MW,
                        [&](rdmadev_send_wr& request) { fill_bind(request, window, rkey, *info); });
  }

  [[gnu::flatten]] static void set_element(ibv_qp_ex* handle, uint32_t lkey, uint64_t address,
                                           uint32_t length) {
    Qp& qp = self(handle);
    if (qp.batch.wants < Batch::elements) [[unlikely]] {
      if (qp.batch.wants == Batch::nothing) {
        return refuse_data(qp);
      }
      length = length != 0 ? sizeof(uint64_t) : 0;  // as atomic_element() has it
    }
    qp.batch.wants = Batch::nothing;
    Builder::set_element(qp, {address, length, lkey});
  }

  [[gnu::noinline]] static void set_atomic_result(ibv_qp_ex* handle, size_t count,
                                                  const ibv_sge* list) {
    Qp& qp = self(handle);
    if (std::exchange(qp.batch.wants, Batch::nothing) == Batch::nothing) {
      return refuse_data(qp);
    }
    const rdmadev_sge joined = atomic_element({reinterpret_cast<const rdmadev_sge*>(list), count});
    Builder::set_element(qp, std::bit_cast<ibv_sge>(joined));
  }

  [[gnu::flatten]] static void set_elements(ibv_qp_ex* handle, size_t count, const ibv_sge* list) {
    Qp& qp = self(handle);
    if (count > qp.cap.max_send_sge) [[unlikely]] {
      return fail_batch(qp, ENOMEM, "more elements than the QP was created for");
    }
    if (qp.batch.wants < Batch::elements) [[unlikely]] {
      return set_atomic_result(handle, count, list);
    }
    qp.batch.wants = Batch::nothing;
    Builder::set_elements(qp, {list, count});
  }

  // The program may reuse its buffers as soon as a setter of inline data returns.
  static void set_inline(ibv_qp_ex* handle, const auto& set) {
    Qp& qp = self(handle);
    if (qp.batch.wants != Batch::any_data) [[unlikely]] {
      return fail_batch(qp, EINVAL,
                        "only a SEND or a WRITE can be inline, and each has its data once");
    }
    qp.batch.wants = Batch::nothing;
    set(qp);
  }
  [[gnu::flatten]] static void set_pieces(ibv_qp_ex* handle, size_t count,
                                          const ibv_data_buf* list) {
    set_inline(handle, [&](Qp& qp) { Builder::set_pieces(qp, {list, count}); });
  }
  [[gnu::flatten]] static void set_piece(ibv_qp_ex* handle, void* address, size_t length) {
    set_inline(handle, [&](Qp& qp) { Builder::set_piece(qp, {address, length}); });
  }

  // It needs the gate.
  static int complete_any(Qp& qp) {
    if (is_unfinished(qp)) [[unlikely]] {
      finish(qp);
    }
    check_started(qp);
    const int error = qp.batch.error != 0 ? qp.batch.error : Builder::post(qp);
    Builder::discard(qp);
    qp.batch.error = 0;
    qp.batch.section.close();
    return error;
  }

  [[gnu::noinline, gnu::flatten]] static int complete_and_leave(ibv_qp_ex* handle,
                                                                ThreadSlot& slot) {
    const int error = complete_any(self(handle));
    slot.leave();
    return error;
  }

  [[gnu::flatten]] static int complete(ibv_qp_ex* handle) {
    Qp& qp = self(handle);
    ThreadSlot& slot = qp.gate.slot();
    if (!slot.enter()) [[unlikely]] {
      return complete_guarded(handle, complete_any);
    }
    if (is_unfinished(qp) || qp.batch.error != 0 || !Builder::is_usual(qp)) [[unlikely]] {
      return complete_and_leave(handle, slot);
    }
    // No other thread can enter before this one has left.
    qp.batch.section.close();
    Builder::post_usual(qp);
    slot.leave();
    return 0;
  }

  static void abort(ibv_qp_ex* handle) {
    fail_batch(self(handle), ECANCELED, nullptr);
    complete(handle);
  }

  static void add_operations(Qp& qp) {
    constexpr auto write = RDMADEV_WR_RDMA_WRITE;
    constexpr auto read = RDMADEV_WR_RDMA_READ;
    constexpr auto swap = RDMADEV_WR_ATOMIC_CMP_AND_SWP;
    constexpr auto add = RDMADEV_WR_ATOMIC_FETCH_AND_ADD;
    offer<RDMADEV_WR_SEND, &send>(qp, qp.wr_send);
    offer<RDMADEV_WR_SEND_WITH_IMM, &send_with<RDMADEV_WR_SEND_WITH_IMM>>(qp, qp.wr_send_imm);
    offer<RDMADEV_WR_SEND_WITH_INV, &send_with<RDMADEV_WR_SEND_WITH_INV>>(qp, qp.wr_send_inv);
    offer<write, &with_remote<write>>(qp, qp.wr_rdma_write);
    offer<RDMADEV_WR_RDMA_WRITE_WITH_IMM, &write_with_immediate>(qp, qp.wr_rdma_write_imm);
    offer<read, &with_remote<read>>(qp, qp.wr_rdma_read);
    offer<swap, &with_remote<swap, uint64_t, uint64_t>>(qp, qp.wr_atomic_cmp_swp);
    offer<add, &with_remote<add, uint64_t>>(qp, qp.wr_atomic_fetch_add);
    offer<RDMADEV_WR_LOCAL_INV, &invalidate>(qp, qp.wr_local_inv);
    offer<RDMADEV_WR_BIND_MW, &bind>(qp, qp.wr_bind_mw);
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
    calls.wr_set_inline_data_list = set_pieces;
    calls.wr_set_inline_data = set_piece;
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
