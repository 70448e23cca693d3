#include "pmd/mlx5/driver/post.hpp"

#include "lib/rdmadev/mad_port.hpp"
#include "pmd/mlx5/driver/post_plain.hpp"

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

// The shapes with one element, an opcode below 8 and known flags.
constexpr uint32_t shape_variety = 0x0f07'0000;
constexpr uint32_t plain_index(uint32_t shape) { return (shape >> 16 | shape >> 21) & 0x7f; }

template <uint32_t type>
constexpr auto plain_shapes = [] {
  std::array<PlainShape, 128> table{};
  for (uint32_t index = 0; index < table.size(); ++index) {
    const uint32_t opcode = index % 8;
    const uint32_t flags = index / 8;
    const Operation operation = operations<type>[opcode];
    const bool inlined = (flags & RDMADEV_SEND_INLINE) != 0;
    if (operation.plain_units == 0 || (inlined && opcode == RDMADEV_WR_RDMA_READ)) {
      continue;
    }
    table[index] = {
        .control = {to_underlying(operation.wqe_opcode), operation.plain_units,
                    control_flags[flags % RDMADEV_SEND_INLINE]},
        .loop = inlined                                 ? PlainShape::inlined
                : operation.immediate_mask != 0         ? PlainShape::with_word
                : operation.form == RequestForm::remote ? PlainShape::remote
                                                        : PlainShape::message,
        .wc_opcode = operation.wc_opcode,
        .data_offset = static_cast<uint8_t>((operation.plain_units - 1) * hw::wqe_unit_size),
        .word_mask = operation.immediate_mask};
  }
  return table;
}();

// Returns the first request that it has not written.
template <uint32_t type, bool alone, bool any_loop = true>
[[gnu::always_inline]] inline const rdmadev_send_wr* write_plain(SendQueue& queue,
                                                                 const rdmadev_send_wr* request,
                                                                 const rdmadev_send_wr* end) {
  if ((shape_of(*request) & ~shape_variety) != 1 || queue.next_fence != 0) [[unlikely]] {
    return request;
  }
  const PlainShape& shape = plain_shapes<type>[plain_index(shape_of(*request))];
  if (shape.loop == PlainShape::remote) {
    return write_run<PlainShape::remote, alone>(queue, shape, request, end);
  }
  if (shape.loop == PlainShape::message) {
    return write_run<PlainShape::message, alone>(queue, shape, request, end);
  }
  if (any_loop && shape.loop == PlainShape::inlined) {
    return write_run<PlainShape::inlined, alone>(queue, shape, request, end);
  }
  if (any_loop && shape.loop == PlainShape::with_word) {
    return write_run<PlainShape::with_word, alone>(queue, shape, request, end);
  }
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
  if (qp.special_type != 0) {
    vector.fl_mlid = request.reserved >> special_qp::path_bits_shift;
  }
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
  uint8_t flags = control_flags[request.send_flags % RDMADEV_SEND_INLINE] | queue.always_flags();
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
[[gnu::noinline]] uint16_t post_burst(QueuePair& qp, const rdmadev_send_wr* requests,
                                      uint16_t count) {
  const rdmadev_send_wr* next = requests;
  SendQueue& queue = qp.send;
  if (count > queue.room()) [[unlikely]] {
    refuse(ENOMEM, "post: the send queue is full");
    count = queue.room();
  }
  for (const rdmadev_send_wr* const end = requests + count; next != end;) {
    if (const auto* after = write_plain<type, false>(queue, next, end); after != next) {
      next = after;
    } else if (write_any<type>(qp, *next)) {
      ++next;
    } else {
      break;
    }
  }
  if (next != requests) {
    queue.ring_doorbell<mapped_doorbell>();
  }
  return next - requests;
}

// One plain request needs no loop. The commonest loops need no stack frame either, so they are
// tried first, in a function of their own.
template <uint32_t type, bool mapped_doorbell, bool any_loop = false>
[[gnu::noinline]] uint16_t post_send(rdmadev_qp* handle, const rdmadev_send_wr* requests,
                                     uint16_t count) {
  auto& qp = static_cast<QueuePair&>(*handle);
  if (count != 1 || qp.send.room() == 0) {
    return post_burst<type, mapped_doorbell>(qp, requests, count);
  }
  if (write_plain<type, true, any_loop>(qp.send, requests, requests + 1) != requests) {
    qp.send.ring_doorbell<mapped_doorbell>();
    return 1;
  }
  return any_loop ? post_burst<type, mapped_doorbell>(qp, requests, 1)
                  : post_send<type, mapped_doorbell, true>(handle, requests, 1);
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
