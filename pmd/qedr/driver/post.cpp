// Turning requests into WQEs. The card reads none before the doorbell, so any order of stores does.
#include "pmd/qedr/driver/post.hpp"

#include "lib/base/vector.hpp"
#include "pmd/qedr/driver/memory_keys.hpp"
#include "pmd/qedr/driver/queue_pair.hpp"

namespace rdmadev::qedr {
namespace {

using hw::WqeType;

struct alignas(32) Operation {
  RequestForm form = RequestForm::absent;
  WqeType type{};
  uint8_t wc_opcode = 0;
  uint32_t word_mask = 0;  // whether imm_data counts
  // What a WQE's second element takes of wr.rdma. A SEND's is reserved.
  std::array<uint32_t, 4> remote_mask{};
};

constexpr std::array<Operation, wr_opcode_limit> operations = [] {
  std::array<Operation, wr_opcode_limit> table{};
  for (const auto& [opcode, type] : {std::pair{RDMADEV_WR_SEND, WqeType::send},
                                     {RDMADEV_WR_SEND_WITH_IMM, WqeType::send_with_imm},
                                     {RDMADEV_WR_SEND_WITH_INV, WqeType::send_with_invalidate},
                                     {RDMADEV_WR_RDMA_WRITE, WqeType::rdma_wr},
                                     {RDMADEV_WR_RDMA_WRITE_WITH_IMM, WqeType::rdma_wr_with_imm},
                                     {RDMADEV_WR_RDMA_READ, WqeType::rdma_rd},
                                     {RDMADEV_WR_ATOMIC_CMP_AND_SWP, WqeType::atomic_cmp_and_swap},
                                     {RDMADEV_WR_ATOMIC_FETCH_AND_ADD, WqeType::atomic_add},
                                     {RDMADEV_WR_LOCAL_INV, WqeType::local_invalidate},
                                     {RDMADEV_WR_REG_MR, WqeType::fast_mr}}) {
    const RequestKind kind = request_kind(RDMADEV_QPT_RC, opcode);
    const uint32_t remote = kind.form == RequestForm::message ? 0 : UINT32_MAX;
    table[opcode] = {kind.form,
                     type,
                     kind.wc_opcode,
                     kind.has_word ? UINT32_MAX : 0,
                     {remote, remote, remote, 0}};
  }
  // may_post() refuses these for what the device lacks.
  for (const uint32_t opcode : {RDMADEV_WR_MASKED_ATOMIC_CMP_AND_SWP,
                                RDMADEV_WR_MASKED_ATOMIC_FETCH_AND_ADD, RDMADEV_WR_BIND_MW}) {
    table[opcode].form = request_kind(RDMADEV_QPT_RC, opcode).form;
  }
  return table;
}();

// By a request's send_flags.
constexpr std::array<uint8_t, 2 * RDMADEV_SEND_INLINE> wqe_flags = [] {
  std::array<uint8_t, 2 * RDMADEV_SEND_INLINE> table{};
  for (uint32_t flags = 0; flags < table.size(); ++flags) {
    table[flags] = ((flags & RDMADEV_SEND_FENCE) != 0 ? hw::wqe_flag::rd_fence : 0) |
                   ((flags & RDMADEV_SEND_SIGNALED) != 0 ? hw::wqe_flag::comp : 0) |
                   ((flags & RDMADEV_SEND_SOLICITED) != 0 ? hw::wqe_flag::se : 0);
  }
  return table;
}();
static_assert(hw::wqe_flag::comp == 1);

Vector8 gather_entry_of(const rdmadev_sge& element) {
  static_assert(offsetof(hw::SqSge, addr) == 4 && offsetof(hw::SqSge, l_key) == 12);
  return pick_bytes<8, 9, 10, 11, 0, 1, 2, 3, 4, 5, 6, 7, 12, 13, 14, 15>(load<Vector8>(&element));
}

Vector8 swap_inline(Vector8 bytes) {
  return pick_bytes<7, 6, 5, 4, 3, 2, 1, 0, 15, 14, 13, 12, 11, 10, 9, 8>(bytes);
}

Vector32 remote_element_of(const rdmadev_send_wr& request, const Operation& operation) {
  static_assert(offsetof(hw::RemoteElement, r_key) == offsetof(decltype(request.wr.rdma), rkey));
  return load<Vector32>(&request.wr) & load<Vector32>(operation.remote_mask.data());
}

// A copy of a send queue's counters, which stays in registers while stores to the ring go by.
class SendCursor {
 public:
  explicit SendCursor(const SendQueue& queue)
      : slots_(queue.slots.get()),
        mask_(queue.mask),
        always_flags_(queue.always_flags),
        head_(queue.head),
        signals_(queue.signals),
        last_size_(queue.last_size) {}

  // Writes the first element, and remembers the request.
  [[gnu::always_inline]] void commit(std::byte* wqe, const hw::WqeHeader& header,
                                     const rdmadev_send_wr& request, uint8_t wc_opcode) {
    const uint32_t flags = header.flags | wqe_flags[request.send_flags] | always_flags_;
    const uint32_t control =
        to_underlying(header.req_type) | flags << 8 | header.wqe_size << 16 | last_size_ << 24;
    last_size_ = header.wqe_size;
    signals_ += flags & hw::wqe_flag::comp;
    SendSlot& slot = slots_[head_++ & mask_];
    slot.wr_id = request.wr_id;
    slot.byte_len = header.length;
    slot.wc_opcode = wc_opcode;
    slot.wqe_flags = flags;
    slot.signals = signals_;
    store(wqe, header.imm_data);
    store(wqe + offsetof(hw::WqeHeader, length), header.length);
    store(wqe + offsetof(hw::WqeHeader, l_key), header.l_key);
    store(wqe + offsetof(hw::WqeHeader, req_type), control);
  }

  void save_to(SendQueue& queue) const {
    queue.head = head_;
    queue.signals = signals_;
    queue.last_size = last_size_;
  }

 private:
  SendSlot* slots_;
  uint32_t mask_;
  uint32_t always_flags_;
  uint32_t head_;
  uint32_t signals_;
  uint32_t last_size_;
};

// What every QP has room for.
constexpr uint32_t short_inline = 2 * hw::wqe_element_size;

// A SEND, WRITE or READ with one element that is not empty.
template <bool inlined>
bool is_plain_send(const rdmadev_send_wr& request) {
  constexpr uint32_t last_opcode = inlined ? RDMADEV_WR_SEND_WITH_IMM : RDMADEV_WR_RDMA_READ;
  return request.opcode <= last_opcode && request.num_sge == 1 &&
         request.send_flags / RDMADEV_SEND_INLINE == (inlined ? 1 : 0) &&
         request.sg_list->length - 1 < (inlined ? short_inline : max_element_bytes);
}

// Writes requests for as long as they are plain and end before the ring does, and returns the next.
template <bool inlined, bool alone = false>
[[gnu::always_inline]] inline const rdmadev_send_wr* write_plain(SendQueue& queue,
                                                                 const rdmadev_send_wr* request,
                                                                 const rdmadev_send_wr* end) {
  constexpr size_t element = hw::wqe_element_size;
  std::byte* wqe = queue.ring.next;
  const std::byte* const limit = queue.ring.end - 4 * element;
  if (wqe >= limit || !is_plain_send<inlined>(*request)) [[unlikely]] {
    return request;
  }
  SendCursor cursor{queue};
  do {
    const Operation& operation = operations[request->opcode];
    const rdmadev_sge& data = *request->sg_list;
    hw::WqeHeader header{.imm_data = request->imm_data & operation.word_mask,
                         .length = data.length,
                         .req_type = operation.type,
                         .wqe_size = 3};
    if constexpr (inlined) {
      std::array<Vector8, 2> bytes{};
      copy_short(reinterpret_cast<std::byte*>(bytes.data()),
                 reinterpret_cast<const std::byte*>(data.addr), header.length);
      store(wqe + 2 * element, swap_inline(bytes[0]));
      if (header.length > element) {
        store(wqe + 3 * element, swap_inline(bytes[1]));
        ++header.wqe_size;
      }
      header.flags = hw::wqe_flag::inline_data;
    } else {
      store(wqe + 2 * element, gather_entry_of(data));
    }
    store(wqe + element, remote_element_of(*request, operation));
    cursor.commit(wqe, header, *request, operation.wc_opcode);
    wqe += header.wqe_size * element;
    ++request;
  } while (!alone && request != end && wqe < limit && is_plain_send<inlined>(*request));
  queue.ring.next = wqe;
  cursor.save_to(queue);
  return request;
}

void add_data(ElementRing& ring, const rdmadev_send_wr& request, hw::WqeHeader& header) {
  if (!is_inline(request)) {
    for (const rdmadev_sge& element : elements_of(request)) {
      if (element.length != 0) {
        ring.add(gather_entry_of(element));
        ++header.wqe_size;
      }
    }
    return;
  }
  std::array<Vector8, hw::max_inline_data / hw::wqe_element_size + 1> bytes;
  auto* end = reinterpret_cast<std::byte*>(bytes.data());
  for (const rdmadev_sge& element : elements_of(request)) {
    end = std::copy_n(reinterpret_cast<const std::byte*>(element.addr), element.length, end);
  }
  store(end, Vector8{});
  for (const Vector8 piece :
       std::span{bytes}.first(divide_up(header.length, hw::wqe_element_size))) {
    ring.add(swap_inline(piece));
    ++header.wqe_size;
    header.flags = hw::wqe_flag::inline_data;
  }
}

void add_registration(SendQueue& queue, const rdmadev_send_wr& request, hw::WqeHeader& header) {
  using hw::FastMrElement;
  auto& region = static_cast<MemoryRegion&>(*request.wr.reg.mr);
  const auto allows = [&](uint32_t right) { return (request.wr.reg.access & right) != 0; };
  Record<FastMrElement> element;
  element.view()
      .set(FastMrElement::local_read, true)
      .set(FastMrElement::local_write, allows(RDMADEV_ACCESS_LOCAL_WRITE))
      .set(FastMrElement::remote_read, allows(RDMADEV_ACCESS_REMOTE_READ))
      .set(FastMrElement::remote_write, allows(RDMADEV_ACCESS_REMOTE_WRITE))
      .set(FastMrElement::enable_atomic, allows(RDMADEV_ACCESS_REMOTE_ATOMIC))
      .set(FastMrElement::length_lo, region.length)
      .set(FastMrElement::length_hi, region.length >> 32)
      .set(FastMrElement::pbl_addr, region.lend_list(request.new_rkey));
  queue.ring.add(element);
  ++header.wqe_size;
  header.imm_data = region.address;
  header.length = region.address >> 32;
  region.access = request.wr.reg.access;
  queue.key_changes.note(region.key, request.new_rkey, queue.head);
}

[[gnu::noinline]] bool write_any(QueuePair& qp, const rdmadev_send_wr& request) {
  // The table's last opcode is absent.
  const Operation& operation = operations[std::min<uint32_t>(request.opcode, wr_opcode_limit - 1)];
  if (!may_post(qp, request, operation.form, max_message_bytes)) {
    return false;
  }
  SendQueue& queue = qp.send;
  ElementRing& ring = queue.ring;
  std::byte* const wqe = ring.next;
  hw::WqeHeader header{.imm_data = request.imm_data & operation.word_mask,
                       .req_type = operation.type,
                       .wqe_size = 1};
  if (operation.form == RequestForm::key_change) {
    ring.add(header);
    header.l_key = request.new_rkey;
    if (request.opcode == RDMADEV_WR_REG_MR) {
      add_registration(queue, request, header);
    } else {
      // Earlier requests may still need the key, if only to be sent again.
      header.flags = hw::wqe_flag::inv_fence;
    }
  } else {
    const uint64_t length = total_length(elements_of(request));
    if (length > qp.device.info().max_msg_sz) {
      return refused(EINVAL, "post: the message is longer than the device's max_msg_sz");
    }
    header.length = length;
    ring.add(header);
    ring.add(remote_element_of(request, operation));
    ++header.wqe_size;
    if (operation.form == RequestForm::atomic) {
      const auto& atomic = request.wr.atomic;
      ring.add(operation.type == WqeType::atomic_add
                   ? hw::AtomicElement{0, atomic.compare_add}
                   : hw::AtomicElement{atomic.compare_add, atomic.swap});
      ++header.wqe_size;
    }
    add_data(ring, request, header);
  }
  SendCursor cursor{queue};
  cursor.commit(wqe, header, request, operation.wc_opcode);
  cursor.save_to(queue);
  return true;
}

template <Ringing ringing, class Queue>
void announce(Queue& queue) {
  if constexpr (ringing != Ringing::never) {
    queue.doorbell.template ring<ringing == Ringing::mapped>(queue.doorbell_word());
  }
}

template <Ringing ringing>
[[gnu::noinline]] uint16_t post_burst(QueuePair& qp, const rdmadev_send_wr* requests,
                                      uint16_t count) {
  SendQueue& queue = qp.send;
  if (count > queue.room()) [[unlikely]] {
    refuse(ENOMEM, "post: the send queue is full");
    count = queue.room();
  }
  const rdmadev_send_wr* next = requests;
  for (const rdmadev_send_wr* const end = requests + count; next != end;) {
    const rdmadev_send_wr* const after = is_inline(*next) ? write_plain<true>(queue, next, end)
                                                          : write_plain<false>(queue, next, end);
    if (after == next && !write_any(qp, *next)) {
      break;
    }
    next = std::max(after, next + 1);
  }
  if (next != requests) [[likely]] {
    announce<ringing>(queue);
  }
  return next - requests;
}

// A lone plain request needs no loop.
template <Ringing ringing>
uint16_t post_send(rdmadev_qp* handle, const rdmadev_send_wr* requests, uint16_t count) {
  auto& qp = static_cast<QueuePair&>(*handle);
  if (count == 1 && qp.send.room() != 0 &&
      write_plain<false, true>(qp.send, requests, nullptr) != requests) {
    announce<ringing>(qp.send);
    return 1;
  }
  return post_burst<ringing>(qp, requests, count);
}

// A key has only 26 bits here. One with more must not pass for another, so it names no task.
hw::RqSge receive_entry_of(const rdmadev_sge& element, uint32_t count) {
  constexpr uint32_t largest_key = (1U << hw::rq_sge_count_shift) - 1;
  return {element.addr, element.length,
          std::min(element.lkey, largest_key) | count << hw::rq_sge_count_shift};
}

[[gnu::noinline]] bool write_long_receive(QueuePair& qp, const rdmadev_recv_wr& request) {
  const std::optional<ScatterList> list = ScatterList::of(request, qp.init.cap.max_recv_sge);
  if (list) {
    uint32_t count = list->count;
    for (const rdmadev_sge& element : list->used()) {
      qp.receive.ring.add(receive_entry_of(element, std::exchange(count, 0)));
    }
  }
  return list.has_value();
}

template <Ringing ringing>
[[gnu::noinline]] uint16_t post_receives(QueuePair& qp, const rdmadev_recv_wr* requests,
                                         uint16_t count) {
  ReceiveQueue& queue = qp.receive;
  if (count > queue.room()) [[unlikely]] {
    refuse(ENOMEM, "post: the receive queue is full");
    count = queue.room();
  }
  uint16_t posted = 0;
  for (; posted < count; ++posted) {
    const rdmadev_recv_wr& request = requests[posted];
    if (is_plain(request)) [[likely]] {
      queue.ring.add(receive_entry_of(*request.sg_list, 1));
    } else if (!write_long_receive(qp, request)) {
      break;
    }
    queue.slots[queue.head++ & queue.mask] = request.wr_id;
  }
  if (posted != 0) [[likely]] {
    announce<ringing>(queue);
  }
  return posted;
}

template <Ringing ringing>
uint16_t post_receive(rdmadev_qp* handle, const rdmadev_recv_wr* requests, uint16_t count) {
  auto& qp = static_cast<QueuePair&>(*handle);
  ReceiveQueue& queue = qp.receive;
  if (count != 1 || queue.room() == 0 || !is_plain(*requests)) {
    return post_receives<ringing>(qp, requests, count);
  }
  queue.slots[queue.head++ & queue.mask] = requests->wr_id;
  queue.ring.add(receive_entry_of(*requests->sg_list, 1));
  announce<ringing>(queue);
  return 1;
}

}  // namespace

SendBurst::Function choose_post_send(Ringing ringing) {
  return std::array{post_send<Ringing::mapped>, post_send<Ringing::trapped>,
                    post_send<Ringing::never>}[to_underlying(ringing)];
}

ReceiveBurst::Function choose_post_receive(bool mapped_doorbell) {
  return mapped_doorbell ? post_receive<Ringing::mapped> : post_receive<Ringing::trapped>;
}

}  // namespace rdmadev::qedr
