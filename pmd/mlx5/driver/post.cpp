#include "pmd/mlx5/driver/post.hpp"

namespace rdmadev::mlx5 {
namespace {

using hw::WqeOpcode;

// What follows the control segment, before the data.
enum class Form : uint8_t { absent, message, remote, atomic, key_change };

struct Operation {
  Form form = Form::absent;
  WqeOpcode wqe_opcode{};
  uint8_t wc_opcode = 0;
  uint8_t plain_units = 0;  // with one data segment; 0 if it is never that simple
  uint32_t immediate_mask = 0;
};

constexpr size_t opcode_limit = 16;

constexpr std::array<Operation, opcode_limit> operations_of(uint32_t type) {
  constexpr uint32_t with_word = UINT32_MAX;
  const bool connected = type != RDMADEV_QPT_UD;
  const bool reliable = connected && type != RDMADEV_QPT_UC;
  std::array<Operation, opcode_limit> table;
  const auto add = [&](bool allowed, rdmadev_wr_opcode opcode, Form form, WqeOpcode wqe_opcode,
                       rdmadev_wc_opcode wc_opcode, uint32_t immediate_mask = 0) {
    const bool plain = type == RDMADEV_QPT_RC || type == RDMADEV_QPT_UC;
    const uint8_t units = !plain ? 0 : form == Form::message ? 2 : form == Form::remote ? 3 : 0;
    if (allowed) {
      table[opcode] = {form, wqe_opcode, static_cast<uint8_t>(wc_opcode), units, immediate_mask};
    }
  };
  using enum Form;
  add(true, RDMADEV_WR_SEND, message, WqeOpcode::send, RDMADEV_WC_SEND);
  add(true, RDMADEV_WR_SEND_WITH_IMM, message, WqeOpcode::send_imm, RDMADEV_WC_SEND, with_word);
  add(reliable, RDMADEV_WR_SEND_WITH_INV, message, WqeOpcode::send_inval, RDMADEV_WC_SEND,
      with_word);
  add(connected, RDMADEV_WR_RDMA_WRITE, remote, WqeOpcode::rdma_write, RDMADEV_WC_RDMA_WRITE);
  add(connected, RDMADEV_WR_RDMA_WRITE_WITH_IMM, remote, WqeOpcode::rdma_write_imm,
      RDMADEV_WC_RDMA_WRITE, with_word);
  add(reliable, RDMADEV_WR_RDMA_READ, remote, WqeOpcode::rdma_read, RDMADEV_WC_RDMA_READ);
  add(reliable, RDMADEV_WR_ATOMIC_CMP_AND_SWP, atomic, WqeOpcode::atomic_cs, RDMADEV_WC_COMP_SWAP);
  add(reliable, RDMADEV_WR_ATOMIC_FETCH_AND_ADD, atomic, WqeOpcode::atomic_fa,
      RDMADEV_WC_FETCH_ADD);
  add(connected, RDMADEV_WR_LOCAL_INV, key_change, WqeOpcode::umr, RDMADEV_WC_LOCAL_INV);
  add(connected, RDMADEV_WR_BIND_MW, key_change, WqeOpcode::umr, RDMADEV_WC_BIND_MW);
  add(connected, RDMADEV_WR_REG_MR, key_change, WqeOpcode::umr, RDMADEV_WC_REG_MR);
  return table;
}

template <uint32_t type>
constexpr auto operations = operations_of(type);

// The control segment's flags for each combination of the send flags below INLINE.
constexpr auto control_flags = [] {
  std::array<uint8_t, RDMADEV_SEND_INLINE> table{};
  for (unsigned flags = 0; flags < table.size(); ++flags) {
    table[flags] = ((flags & RDMADEV_SEND_FENCE) != 0 ? hw::control::small_and_fence : 0) |
                   ((flags & RDMADEV_SEND_SIGNALED) != 0 ? hw::control::cq_update : 0) |
                   ((flags & RDMADEV_SEND_SOLICITED) != 0 ? hw::control::solicited : 0);
  }
  return table;
}();

// The common case, in a tight loop: a SEND, WRITE or READ of one element, which fills one block.
// Returns the first request that is anything else.
template <uint32_t type>
const rdmadev_send_wr* write_plain(SendQueue& queue, const rdmadev_send_wr* request,
                                   const rdmadev_send_wr* end) {
  // Stores to the ring could alias the queue's members, so the loop works on copies.
  std::byte* const ring = queue.ring;
  SendSlot* const slots = queue.slots.get();
  const uint32_t block_mask = queue.block_mask;
  const uint32_t qpn = queue.qpn << 8;
  const uint8_t always_flags = queue.always_flags;
  SendPosition at = queue.head;
  std::byte* wqe = queue.last_wqe;

  for (; request != end; ++request) {
    if (request->num_sge != 1 || request->opcode >= opcode_limit ||
        request->send_flags >= control_flags.size()) {
      break;
    }
    const Operation& operation = operations<type>[request->opcode];
    const rdmadev_sge& element = *request->sg_list;
    const uint32_t units = operation.plain_units;
    if (units == 0 || element.length - 1 >= max_segment_bytes) {
      break;
    }
    const size_t index = at.block & block_mask;
    wqe = ring + index * hw::wqe_block_size;
    auto* control = reinterpret_cast<hw::ControlSegment*>(wqe);
    *control = {.opmod_idx_opcode = uint32_t{at.block} << 8 | to_underlying(operation.wqe_opcode),
                .qpn_ds = qpn | units,
                .fm_ce_se = static_cast<uint8_t>(control_flags[request->send_flags] | always_flags),
                .imm = request->imm_data & operation.immediate_mask};
    // In a SEND the data segment takes this one's place, which costs less than a branch.
    *reinterpret_cast<hw::RemoteAddressSegment*>(control + 1) = {request->wr.rdma.remote_addr,
                                                                 request->wr.rdma.rkey, 0};
    *reinterpret_cast<hw::DataSegment*>(control + units - 1) = segment_of(element);
    ++at.block;
    ++at.request;
    SendSlot& slot = slots[index];
    slot.wr_id = request->wr_id;
    slot.next = at;
    slot.wc_opcode = operation.wc_opcode;
  }
  queue.head = at;
  queue.last_wqe = wqe;
  return request;
}

bool write_inline(const QueuePair& qp, WqeWriter& wqe, std::span<const rdmadev_sge> elements) {
  uint64_t total = 0;
  for (const rdmadev_sge& element : elements) {
    total += element.length;
  }
  if (total > qp.init.cap.max_inline_data) {
    return refused(EINVAL, "post: the request has more inline data than the QP was created for");
  }
  if (total != 0) {
    wqe.add(hw::InlineSegment{static_cast<uint32_t>(total) | hw::inline_segment_flag});
  }
  for (const rdmadev_sge& element : elements) {
    if (element.length != 0) {
      wqe.add_bytes(reinterpret_cast<const void*>(element.addr), element.length);
    }
  }
  return true;
}

bool write_data(const QueuePair& qp, WqeWriter& wqe, const rdmadev_send_wr& request, Form form) {
  const std::span elements{request.sg_list, request.num_sge};
  if (elements.size() > qp.init.cap.max_send_sge) {
    return refused(EINVAL, "post: the request has more elements than the QP was created for");
  }
  if ((request.send_flags & RDMADEV_SEND_INLINE) != 0) {
    if (form == Form::atomic || request.opcode == RDMADEV_WR_RDMA_READ) {
      return refused(EINVAL, "post: a READ or an atomic cannot be inline");
    }
    return write_inline(qp, wqe, elements);
  }
  for (const rdmadev_sge& element : elements) {
    if (element.length > max_segment_bytes) {
      return refused(EINVAL, "post: an element is 2 GiB or longer");
    }
    if (element.length != 0) {
      wqe.add(segment_of(element));
    }
  }
  return true;
}

bool write_atomic(const QueuePair& qp, WqeWriter& wqe, const rdmadev_send_wr& request) {
  if ((qp.device.info().capabilities & RDMADEV_CAP_ATOMIC) == 0) {
    return refused(EOPNOTSUPP, "post: the device has no atomics");
  }
  if (request.num_sge != 1 || request.sg_list->length != sizeof(uint64_t)) {
    return refused(EINVAL, "post: an atomic needs one element of 8 bytes");
  }
  const auto& atomic = request.wr.atomic;
  wqe.add(hw::RemoteAddressSegment{atomic.remote_addr, atomic.rkey, 0});
  wqe.add(request.opcode == RDMADEV_WR_ATOMIC_CMP_AND_SWP
              ? hw::AtomicSegment{.swap_add = atomic.swap, .compare = atomic.compare_add}
              : hw::AtomicSegment{.swap_add = atomic.compare_add, .compare = 0});
  return true;
}

bool write_address(const QueuePair& qp, WqeWriter& wqe, const rdmadev_send_wr& request) {
  const auto* handle = static_cast<const AddressHandle*>(request.wr.ud.ah);
  if (handle == nullptr || handle->pd != qp.pd || request.wr.ud.remote_qpn > 0xffffff) {
    return refused(EINVAL, "post: a datagram needs an ah of the QP's domain, and a 24-bit QPN");
  }
  hw::AddressVector vector = handle->vector;
  vector.qkey = request.wr.ud.remote_qkey;
  vector.dqp_dct = request.wr.ud.remote_qpn | hw::av_extended;
  wqe.add(vector);
  return true;
}

template <uint32_t type>
[[gnu::noinline]] bool write_any(QueuePair& qp, const rdmadev_send_wr& request) {
  SendQueue& queue = qp.send;
  if (request.opcode >= opcode_limit || operations<type>[request.opcode].form == Form::absent) {
    return refused(EINVAL, "post: this type of QP has no such opcode");
  }
  if (request.send_flags >= 2 * RDMADEV_SEND_INLINE) {
    return refused(EINVAL, "post: send_flags holds an unknown bit");
  }
  const Operation& operation = operations<type>[request.opcode];
  uint8_t flags = control_flags[request.send_flags % RDMADEV_SEND_INLINE] | queue.always_flags;
  // The caller's fence includes the small one.
  if ((flags & hw::control::fence_mask) == 0) {
    flags |= queue.next_fence;
  }
  if (operation.form == Form::key_change) {
    return write_umr(qp, request, flags);
  }

  WqeWriter wqe = queue.next_wqe();
  if constexpr (type == RDMADEV_QPT_XRC_SEND) {
    wqe.add(hw::XrcSegment{.xrc_srqn = request.remote_srqn});
  }
  if (operation.form == Form::remote) {
    wqe.add(hw::RemoteAddressSegment{request.wr.rdma.remote_addr, request.wr.rdma.rkey, 0});
  }
  if ((type == RDMADEV_QPT_UD && !write_address(qp, wqe, request)) ||
      (operation.form == Form::atomic && !write_atomic(qp, wqe, request)) ||
      !write_data(qp, wqe, request, operation.form)) {
    return false;
  }
  queue.commit(wqe, operation.wqe_opcode, flags, request.imm_data & operation.immediate_mask,
               request.wr_id, operation.wc_opcode);
  queue.next_fence = 0;
  return true;
}

template <uint32_t type, bool mapped_doorbell>
uint16_t post_send(rdmadev_qp* handle, const rdmadev_send_wr* requests, uint16_t count) {
  auto& qp = static_cast<QueuePair&>(*handle);
  SendQueue& queue = qp.send;
  if (count > queue.room()) [[unlikely]] {
    refuse(ENOMEM, "post: the send queue is full");
    count = queue.room();
  }
  const rdmadev_send_wr* const end = requests + count;
  const rdmadev_send_wr* next = requests;
  for (; next != end; ++next) {
    if (queue.next_fence == 0) [[likely]] {
      next = write_plain<type>(queue, next, end);
    }
    if (next == end || !write_any<type>(qp, *next)) {
      break;
    }
  }
  if (next != requests) {
    queue.ring_doorbell<mapped_doorbell>();
  }
  return next - requests;
}

template <uint32_t type>
SendBurst::Function post_send_for(bool mapped_doorbell) {
  return mapped_doorbell ? post_send<type, true> : post_send<type, false>;
}

}  // namespace

SendBurst::Function choose_post_send(uint32_t qp_type, bool mapped_doorbell) {
  switch (qp_type) {
    case RDMADEV_QPT_RC:
      return post_send_for<RDMADEV_QPT_RC>(mapped_doorbell);
    case RDMADEV_QPT_UC:
      return post_send_for<RDMADEV_QPT_UC>(mapped_doorbell);
    case RDMADEV_QPT_UD:
      return post_send_for<RDMADEV_QPT_UD>(mapped_doorbell);
    default:
      return post_send_for<RDMADEV_QPT_XRC_SEND>(mapped_doorbell);
  }
}

uint16_t post_receive(rdmadev_qp* handle, const rdmadev_recv_wr* requests, uint16_t count) {
  ReceiveQueue& queue = static_cast<QueuePair&>(*handle).receive;
  uint16_t posted = 0;
  for (; posted < count; ++posted) {
    if (queue.in_flight() == queue.capacity) [[unlikely]] {
      refuse(ENOMEM, "post: the receive queue is full");
      break;
    }
    const size_t index = queue.head & (queue.capacity - 1);
    std::byte* wqe = queue.ring + index * queue.max_segments * hw::wqe_unit_size;
    if (!write_scatter_list(wqe, queue.max_segments, requests[posted])) [[unlikely]] {
      break;
    }
    queue.wr_ids[index] = requests[posted].wr_id;
    ++queue.head;
  }
  publish_receives(queue.record, queue.head);
  return posted;
}

}  // namespace rdmadev::mlx5
