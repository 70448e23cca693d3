#include "pmd/mlx4/driver/post.hpp"

#include "pmd/mlx4/driver/memory_keys.hpp"

namespace rdmadev::mlx4 {
namespace {

using hw::WqeOpcode;

struct Operation {
  RequestForm form = RequestForm::absent;
  WqeOpcode wqe_opcode{};
  uint8_t wc_opcode = 0;
  uint32_t word_mask = 0;
};

template <uint32_t type>
constexpr auto operations = [] {
  // In the order of enum rdmadev_wr_opcode.
  using enum WqeOpcode;
  constexpr std::array<WqeOpcode, wr_opcode_limit> opcodes = {
      rdma_write,       rdma_write_imm,  send,    send_imm,   rdma_read, atomic_cs,
      atomic_fa,        local_inval,     bind_mw, send_inval, nop,       fmr,
      masked_atomic_cs, masked_atomic_fa};
  std::array<Operation, wr_opcode_limit> table;
  for (uint32_t opcode = 0; opcode < table.size(); ++opcode) {
    const RequestKind kind = request_kind(type, opcode);
    table[opcode] = {kind.form, opcodes[opcode], kind.wc_opcode, kind.has_word ? UINT32_MAX : 0};
  }
  return table;
}();

constexpr uint32_t control_flags(uint32_t send_flags) {
  return ((send_flags & RDMADEV_SEND_SIGNALED) != 0 ? hw::control::cq_update : 0) |
         ((send_flags & RDMADEV_SEND_SOLICITED) != 0 ? hw::control::solicited : 0);
}

constexpr uint8_t fence_of(uint32_t send_flags) {
  return (send_flags & RDMADEV_SEND_FENCE) != 0 ? hw::control::fence : 0;
}

template <uint32_t type>
constexpr bool has_plain = type == RDMADEV_QPT_RC || type == RDMADEV_QPT_UC;

// A request's num_sge, opcode and send_flags, as one word.
uint32_t shape_of(const rdmadev_send_wr& request) { return load<uint32_t>(&request.num_sge); }

// What all plain requests of one shape have in common.
struct alignas(32) PlainShape {
  std::array<uint32_t, 4> control;  // in host order, without the owner; all 0 if there is no such
  uint64_t note;                    // the second half of a slot
  uint32_t data_offset;
  uint32_t word_mask;
};

// By opcode, then flags.
template <uint32_t type>
constexpr auto plain_shapes = [] {
  std::array<std::array<PlainShape, RDMADEV_SEND_INLINE>, RDMADEV_WR_RDMA_READ + 1> table{};
  for (size_t opcode = 0; opcode < table.size(); ++opcode) {
    const Operation operation = operations<type>[opcode];
    const uint32_t units = operation.form == RequestForm::remote ? 3 : 2;
    for (uint32_t flags = 0; operation.form != RequestForm::absent && flags < RDMADEV_SEND_INLINE;
         ++flags) {
      table[opcode][flags] = {.control = {to_underlying(operation.wqe_opcode),
                                          fence_of(flags) | units, control_flags(flags)},
                              .note = std::bit_cast<std::array<uint64_t, 2>>(
                                  SendSlot{.wc_opcode = operation.wc_opcode})[1],
                              .data_offset = (units - 1) * uint32_t{hw::wqe_unit_size},
                              .word_mask = operation.word_mask};
    }
  }
  return table;
}();

// The common requests, in a tight loop: a SEND, WRITE or READ of one element, which fills less than
// a block. It goes on for as long as they have one shape, and returns the first that it has left.
template <uint32_t type, bool inlined, bool alone = false>
[[gnu::always_inline]] inline const rdmadev_send_wr* write_plain(SendQueue& queue,
                                                                 const rdmadev_send_wr* request,
                                                                 const rdmadev_send_wr* end) {
  constexpr uint32_t last_opcode = inlined ? RDMADEV_WR_SEND_WITH_IMM : RDMADEV_WR_RDMA_READ;
  if (request->num_sge != 1 || request->opcode > last_opcode ||
      request->send_flags / RDMADEV_SEND_INLINE != inlined) {
    return request;
  }
  const PlainShape& plain =
      plain_shapes<type>[request->opcode][request->send_flags % RDMADEV_SEND_INLINE];
  if (plain.data_offset == 0) [[unlikely]] {
    return request;
  }
  // Stores to the ring could alias the queue's members, so the loop works on copies.
  const uint32_t shape = shape_of(*request);
  const std::array<Be32, 2> middle{plain.control[1], plain.control[2] | queue.always_flags};
  const uint32_t first_word = Be32{queue.owner_at(queue.head) | plain.control[0]}.raw();
  const uint32_t data_offset = plain.data_offset;
  const uint32_t word_mask = plain.word_mask;
  const uint64_t note = plain.note;
  // Every QP is granted the inline data that fills a WRITE's block.
  constexpr uint32_t longest =
      inlined ? inline_room(header_bytes(type), hw::wqe_block_size) : max_element_bytes;
  const uint32_t index = queue.head & (queue.size - 1);
  const size_t stride = size_t{1} << queue.log_stride;
  const rdmadev_send_wr* const first = request;
  std::byte* wqe = queue.wqe_at(index);
  SendSlot* slot = &queue.slots[index];
  const SendSlot* const slots_end = &queue.slots[queue.size - 1] + 1;
  do {
    const rdmadev_sge& element = *request->sg_list;
    if (element.length - 1 >= longest) [[unlikely]] {
      break;
    }
    // In a SEND the data takes this segment's place, which costs less than a branch.
    const auto target = load<Vector32>(&request->wr.rdma) & Vector32{~0U, ~0U, ~0U, 0};
    store(wqe + hw::wqe_unit_size,
          pick_bytes<7, 6, 5, 4, 3, 2, 1, 0, 11, 10, 9, 8, 12, 13, 14, 15>(target));
    store(wqe + offsetof(hw::ControlSegment, vlan_tag), middle);
    if constexpr (inlined) {
      const uint32_t length = element.length;
      store(wqe + data_offset, hw::InlineSegment{length | hw::inline_segment_flag});
      copy_short(wqe + data_offset + sizeof(hw::InlineSegment),
                 reinterpret_cast<const std::byte*>(element.addr), length);
      // The size counts one unit of data so far.
      reinterpret_cast<hw::ControlSegment*>(wqe)->fence_size +=
          (sizeof(hw::InlineSegment) + length - 1) / hw::wqe_unit_size;
    } else {
      store(wqe + data_offset, scatter_entry_of(element));
    }
    store(wqe + offsetof(hw::ControlSegment, imm), Be32{request->imm_data & word_mask});
    SendQueue::publish(wqe, first_word);
    store(slot, Vector64{request->wr_id, note});
    wqe += stride;
    ++slot;
    ++request;
  } while (!alone && request != end && slot != slots_end && shape_of(*request) == shape);
  queue.head += request - first;
  return request;
}

void add_data(WqeDraft& draft, const rdmadev_send_wr& request) {
  for (const rdmadev_sge& element : elements_of(request)) {
    if (is_inline(request)) {
      draft.add_inline(reinterpret_cast<const void*>(element.addr), element.length);
    } else if (element.length != 0) {
      draft.add(scatter_entry_of(element));
    }
  }
  draft.end_inline();
}

void add_atomic(WqeDraft& draft, const rdmadev_send_wr& request) {
  const auto& atomic = request.wr.atomic;
  draft.add(hw::RemoteAddressSegment{atomic.remote_addr, atomic.rkey, 0});
  switch (request.opcode) {
    case RDMADEV_WR_ATOMIC_CMP_AND_SWP:
      return draft.add(hw::AtomicSegment{atomic.swap, atomic.compare_add});
    case RDMADEV_WR_ATOMIC_FETCH_AND_ADD:
      return draft.add(hw::AtomicSegment{atomic.compare_add, 0});
    case RDMADEV_WR_MASKED_ATOMIC_FETCH_AND_ADD:
      return draft.add(hw::AtomicSegment{atomic.compare_add, atomic.compare_add_mask});
    default:
      return draft.add(hw::MaskedAtomicSegment{atomic.swap, atomic.compare_add, atomic.swap_mask,
                                               atomic.compare_add_mask});
  }
}

uint32_t remote_permissions(uint32_t access) {
  return ((access & RDMADEV_ACCESS_REMOTE_READ) != 0 ? hw::permission::remote_read : 0) |
         ((access & RDMADEV_ACCESS_REMOTE_WRITE) != 0 ? hw::permission::remote_write : 0) |
         ((access & RDMADEV_ACCESS_REMOTE_ATOMIC) != 0 ? hw::permission::atomic : 0);
}

void add_key_change(QueuePair& qp, WqeDraft& draft, const rdmadev_send_wr& request) {
  SendQueue& queue = qp.send;
  if (request.opcode == RDMADEV_WR_REG_MR) {
    auto& region = static_cast<MemoryRegion&>(*request.wr.reg.mr);
    region.access = request.wr.reg.access;
    const uint32_t local =
        hw::permission::local_read |
        ((region.access & RDMADEV_ACCESS_LOCAL_WRITE) != 0 ? hw::permission::local_write : 0);
    draft.add(hw::FastRegisterSegment{.flags = local | remote_permissions(region.access),
                                      .mem_key = request.new_rkey,
                                      .buf_list = to_underlying(region.list_address()),
                                      .start_addr = region.address,
                                      .reg_len = region.length,
                                      .page_size = page_4k.shift});
    queue.key_changes.note(region.key, request.new_rkey, queue.head);
  } else if (request.opcode == RDMADEV_WR_BIND_MW) {
    const rdmadev_bind& bind = request.wr.bind;
    draft.add(hw::BindSegment{
        .flags1 = remote_permissions(bind.access),
        .flags2 = (bind.mw->type == RDMADEV_MW_TYPE_2 ? hw::bind_type_2 : 0) |
                  ((bind.access & RDMADEV_ACCESS_ZERO_BASED) != 0 ? hw::bind_zero_based : 0),
        .new_rkey = request.new_rkey,
        .lkey = bind.mr != nullptr ? bind.mr->key.value : 0,
        .addr = bind.addr,
        .length = bind.length});
    if (!card_checks(qp)) {
      queue.key_changes.note(bind.mw->key, request.new_rkey, queue.head);
    }
  } else {
    draft.add(hw::LocalInvalidateSegment{.mem_key = request.invalidate_rkey});
  }
}

bool add_datagram(QueuePair& qp, WqeDraft& draft, const rdmadev_send_wr& request) {
  if (qp.special_type == raw_ethernet_qp) {
    // Here the bit means that the frame takes no ICRC.
    draft.control().srcrb_flags = draft.control().srcrb_flags | hw::control::solicited;
    add_data(draft, request);
    return true;
  }
  if (!may_address(qp, request)) {
    return false;
  }
  if (qp.builds_headers()) {
    add_headers(qp, request, draft);
    add_data(draft, request);
    const std::array<std::byte, hw::mlx_icrc_size> icrc{};
    draft.add_inline(icrc.data(), icrc.size());
    draft.end_inline();
    return true;
  }
  hw::DatagramSegment segment = static_cast<const AddressHandle*>(request.wr.ud.ah)->segment;
  segment.av.port_pd = segment.av.port_pd | number_of(*qp.pd);
  segment.dqpn = request.wr.ud.remote_qpn;
  segment.qkey = request.wr.ud.remote_qkey;
  draft.add(segment);
  add_data(draft, request);
  return true;
}

template <uint32_t type>
[[gnu::noinline]] bool write_any(QueuePair& qp, const rdmadev_send_wr& request) {
  // The table's last opcode is absent.
  const Operation& operation =
      operations<type>[std::min<uint32_t>(request.opcode, wr_opcode_limit - 1)];
  if (!may_post(qp, request, operation.form)) {
    return false;
  }
  uint32_t flags = qp.send.always_flags | control_flags(request.send_flags);
  if (operation.form == RequestForm::key_change) {
    // Neither may the change overtake earlier requests, nor later ones the change.
    flags |= hw::control::strong_order;
  } else if (type == RDMADEV_QPT_XRC_SEND) {
    flags |= request.remote_srqn << hw::control::xrc_srqn_shift;
  }
  WqeDraft draft;
  draft.control() = {.owner_opcode = to_underlying(operation.wqe_opcode),
                     .fence_size = fence_of(request.send_flags),
                     .srcrb_flags = flags,
                     .imm = request.imm_data & operation.word_mask};
  if constexpr (type == RDMADEV_QPT_UD) {
    if (!add_datagram(qp, draft, request)) {
      return false;
    }
  } else if (operation.form == RequestForm::key_change) {
    add_key_change(qp, draft, request);
  } else {
    if (operation.form == RequestForm::remote) {
      draft.add(hw::RemoteAddressSegment{request.wr.rdma.remote_addr, request.wr.rdma.rkey, 0});
    } else if (operation.form == RequestForm::atomic) {
      add_atomic(draft, request);
    }
    add_data(draft, request);
  }
  qp.send.commit(draft, request.wr_id, operation.wc_opcode);
  return true;
}

template <uint32_t type, bool mapped_doorbell>
[[gnu::noinline]] uint16_t post_burst(QueuePair& qp, const rdmadev_send_wr* requests,
                                      uint16_t count) {
  SendQueue& queue = qp.send;
  if (count > queue.room()) [[unlikely]] {
    refuse(ENOMEM, "post: the send queue is full");
    count = queue.room();
  }
  queue.stamp_ahead(count);
  const rdmadev_send_wr* next = requests;
  for (const rdmadev_send_wr* const end = requests + count; next != end;) {
    const rdmadev_send_wr* after = next;
    if constexpr (has_plain<type>) {
      after = is_inline(*next) ? write_plain<type, true>(queue, next, end)
                               : write_plain<type, false>(queue, next, end);
    }
    if (after != next) {
      next = after;
    } else if (write_any<type>(qp, *next)) {
      ++next;
    } else {
      break;
    }
  }
  if (next != requests) [[likely]] {
    queue.ring_doorbell<mapped_doorbell>();
  }
  return next - requests;
}

// A lone plain request needs no loop, and so no stack frame.
template <uint32_t type, bool mapped_doorbell>
uint16_t post_send(rdmadev_qp* handle, const rdmadev_send_wr* requests, uint16_t count) {
  auto& qp = static_cast<QueuePair&>(*handle);
  SendQueue& queue = qp.send;
  if (has_plain<type> && count == 1 && queue.unstamped == 0 && queue.room() != 0 &&
      write_plain<type, false, true>(queue, requests, nullptr) != requests) {
    queue.ring_doorbell<mapped_doorbell>();
    return 1;
  }
  return post_burst<type, mapped_doorbell>(qp, requests, count);
}

template <uint32_t type>
constexpr std::array<SendBurst::Function, 2> by_doorbell{post_send<type, false>,
                                                         post_send<type, true>};

}  // namespace

SendBurst::Function choose_post_send(uint32_t qp_type, bool mapped_doorbell) {
  const auto& functions = qp_type == RDMADEV_QPT_RC   ? by_doorbell<RDMADEV_QPT_RC>
                          : qp_type == RDMADEV_QPT_UC ? by_doorbell<RDMADEV_QPT_UC>
                          : qp_type == RDMADEV_QPT_UD ? by_doorbell<RDMADEV_QPT_UD>
                                                      : by_doorbell<RDMADEV_QPT_XRC_SEND>;
  return functions[mapped_doorbell ? 1 : 0];
}

uint16_t post_receive(rdmadev_qp* handle, const rdmadev_recv_wr* requests, uint16_t count) {
  return static_cast<QueuePair&>(*handle).receive.post(requests, count);
}

}  // namespace rdmadev::mlx4
