#include "pmd/mlx5/driver/post.hpp"

namespace rdmadev::mlx5 {
namespace {

using hw::WqeOpcode;

struct Operation {
  RequestForm form = RequestForm::absent;
  WqeOpcode wqe_opcode{};
  uint8_t wc_opcode = 0;
  uint8_t plain_units = 0;  // with one data segment; 0 if it is never that simple
  uint32_t immediate_mask = 0;
};

constexpr std::array<Operation, wr_opcode_limit> operations_of(uint32_t type) {
  // In the order of enum rdmadev_wr_opcode. The rest change keys, or are refused.
  using enum WqeOpcode;
  constexpr std::array opcodes = {rdma_write, rdma_write_imm, send, send_imm, rdma_read,
                                  atomic_cs,  atomic_fa,      umr,  umr,      send_inval};
  const bool plain = type == RDMADEV_QPT_RC || type == RDMADEV_QPT_UC;
  std::array<Operation, wr_opcode_limit> table;
  for (uint32_t opcode = 0; opcode < table.size(); ++opcode) {
    const RequestKind kind = request_kind(type, opcode);
    const uint8_t units = kind.form == RequestForm::message  ? 2
                          : kind.form == RequestForm::remote ? 3
                                                             : 0;
    table[opcode] = {kind.form, opcode < opcodes.size() ? opcodes[opcode] : umr, kind.wc_opcode,
                     plain ? units : uint8_t{0}, kind.has_word ? UINT32_MAX : 0};
  }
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
    if (request->num_sge != 1 || request->opcode >= wr_opcode_limit ||
        request->send_flags >= control_flags.size()) {
      break;
    }
    const Operation& operation = operations<type>[request->opcode];
    const rdmadev_sge& element = *request->sg_list;
    const uint32_t units = operation.plain_units;
    if (units == 0 || element.length - 1 >= max_element_bytes) {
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

void write_data(WqeWriter& wqe, const rdmadev_send_wr& request) {
  const auto total =
      is_inline(request) ? static_cast<uint32_t>(total_length(elements_of(request))) : 0;
  if (total != 0) {
    wqe.add(hw::InlineSegment{total | hw::inline_segment_flag});
  }
  for (const rdmadev_sge& element : elements_of(request)) {
    if (element.length == 0) {
      continue;
    }
    if (total != 0) {
      wqe.add_bytes(reinterpret_cast<const void*>(element.addr), element.length);
    } else {
      wqe.add(segment_of(element));
    }
  }
}

void write_atomic(WqeWriter& wqe, const rdmadev_send_wr& request) {
  const auto& atomic = request.wr.atomic;
  wqe.add(hw::RemoteAddressSegment{atomic.remote_addr, atomic.rkey, 0});
  wqe.add(request.opcode == RDMADEV_WR_ATOMIC_CMP_AND_SWP
              ? hw::AtomicSegment{.swap_add = atomic.swap, .compare = atomic.compare_add}
              : hw::AtomicSegment{.swap_add = atomic.compare_add, .compare = 0});
}

bool write_address(const QueuePair& qp, WqeWriter& wqe, const rdmadev_send_wr& request) {
  if (!may_address(qp, request)) {
    return false;
  }
  hw::AddressVector vector = static_cast<const AddressHandle*>(request.wr.ud.ah)->vector;
  vector.qkey = request.wr.ud.remote_qkey;
  vector.dqp_dct = request.wr.ud.remote_qpn | hw::av_extended;
  wqe.add(vector);
  return true;
}

template <uint32_t type>
[[gnu::noinline]] bool write_any(QueuePair& qp, const rdmadev_send_wr& request) {
  SendQueue& queue = qp.send;
  // The table's last opcode is absent.
  const Operation& operation =
      operations<type>[std::min<uint32_t>(request.opcode, wr_opcode_limit - 1)];
  if (!may_post(qp, request, operation.form)) {
    return false;
  }
  uint8_t flags = control_flags[request.send_flags % RDMADEV_SEND_INLINE] | queue.always_flags;
  // The caller's fence includes the small one.
  if ((flags & hw::control::fence_mask) == 0) {
    flags |= queue.next_fence;
  }
  if (operation.form == RequestForm::key_change) {
    return write_umr(qp, request, flags);
  }

  WqeWriter wqe = queue.next_wqe();
  if constexpr (type == RDMADEV_QPT_XRC_SEND) {
    wqe.add(hw::XrcSegment{.xrc_srqn = request.remote_srqn});
  }
  if (operation.form == RequestForm::remote) {
    wqe.add(hw::RemoteAddressSegment{request.wr.rdma.remote_addr, request.wr.rdma.rkey, 0});
  }
  if (operation.form == RequestForm::atomic) {
    write_atomic(wqe, request);
  }
  if (type == RDMADEV_QPT_UD && !write_address(qp, wqe, request)) {
    return false;
  }
  write_data(wqe, request);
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
  return static_cast<QueuePair&>(*handle).receive.post(requests, count);
}

}  // namespace rdmadev::mlx5
