// A QP's two queues, and a shared one. Each is a ring of 16-byte elements. It has room for as many
// of the largest WQE as may be in flight, so only WQEs are counted.
#pragma once

#include "lib/rdmadev/rings/key_changes.hpp"
#include "lib/rdmadev/rings/receive_ring.hpp"
#include "pmd/qedr/driver/doorbell.hpp"
#include "pmd/qedr/driver/queue_memory.hpp"
#include "pmd/qedr/hw/wqe.hpp"

namespace rdmadev::qedr {

struct ElementRing {
  static uint64_t bytes_for(uint32_t wqes, uint32_t elements_each) {
    return align_up((uint64_t{wqes} + 1) * elements_each * hw::wqe_element_size, ring_page.bytes());
  }

  void lay_over(const QueueMemory& memory) {
    next = begin = memory.data();
    end = begin + memory.size();
  }

  // A WQE goes on at the ring's start, as the firmware does.
  std::byte* reserve() {
    std::byte* const element = next;
    next += hw::wqe_element_size;
    next = next == end ? begin : next;
    return element;
  }

  void add(const auto& element) {
    static_assert(sizeof element == hw::wqe_element_size);
    store(reserve(), element);
  }

  std::byte* next = nullptr;
  std::byte* end = nullptr;
  std::byte* begin = nullptr;
};

// One element may hold all of it.
inline constexpr uint32_t max_message_bytes = 1U << 31;

// Adds a receive's elements as convert() gives them, but for the empty ones. The firmware wants at
// least one, which may be empty. Returns their number, or 0 for a request that may_receive()
// refuses.
inline uint32_t add_scatter_list(ElementRing& ring, const auto& request, uint32_t max_elements,
                                 const auto& convert) {
  const uint32_t given = request.num_sge;
  if (given > max_elements) [[unlikely]] {
    return 0;
  }
  uint32_t count = 0;
  for (const auto& element : std::span{request.sg_list, given}) {
    if (element.length - 1 < max_message_bytes) [[likely]] {
      ring.add(convert(load<hw::RqSge>(&element)));
      ++count;
    } else if (element.length != 0) {
      return 0;
    }
  }
  if (count == 0) [[unlikely]] {
    ring.add(hw::RqSge{});
  }
  return std::max(count, 1U);
}

// What receive_ring.hpp asks of a receive queue, for a Queue that has room(), add(request),
// update_producer(), max_elements and full_message.
template <class Queue>
struct PostsReceives {
  bool post_alone(const auto& request) {
    if (self().room() == 0 || !self().add(request)) [[unlikely]] {
      return false;
    }
    self().update_producer();
    return true;
  }

  void post_all(auto& requests) {
    const size_t at_first = requests.left;
    while (!requests.empty() && self().add(requests.front())) {
      requests.pop();
    }
    if (requests.left != at_first) [[likely]] {
      self().update_producer();
    }
  }

  [[gnu::cold, gnu::noinline]] void explain_refusal(const rdmadev_recv_wr& request) {
    if (self().room() == 0 || may_receive(request, self().max_elements, max_message_bytes)) {
      refuse(ENOMEM, Queue::full_message);
    }
  }

  uint16_t post(const rdmadev_recv_wr* requests, uint16_t count) {
    return post_receives(self(), requests, count);
  }

 private:
  friend Queue;
  PostsReceives() = default;

  Queue& self() { return static_cast<Queue&>(*this); }
};

// Where the next WQE goes.
struct Cursor {
  ElementRing ring;
  uint16_t head = 0;
};

// What the two queues of a QP have in common. Their counters wrap at 16 bits.
template <class Slot, class Position>
struct WorkQueue {
  WorkQueue(DoorbellBar& doorbells, uint32_t place, uint16_t own_connection)
      : connection(own_connection), doorbell(doorbells, doorbells.rdma_region + place) {}

  Result<> allocate(DmaMemory& from, uint32_t wqes, uint32_t elements_each,
                    std::string_view purpose) {
    memory = RDMADEV_TRY(
        QueueMemory::allocate(from, ElementRing::bytes_for(wqes, elements_each), purpose));
    cursor.ring.lay_over(memory);
    capacity = wqes;
    mask = std::bit_ceil(wqes) - 1;
    slots = std::make_unique<Slot[]>(mask + 1);
    return {};
  }

  // For a QP in RESET.
  void rewind() {
    cursor = {};
    cursor.ring.lay_over(memory);
    tail = 0;
    doorbell.forget();
  }

  uint16_t in_flight() const { return cursor.head - tail; }
  uint32_t room() const { return capacity - in_flight(); }
  void update_producer() {
    doorbell.ring(std::bit_cast<uint32_t>(hw::QueueDoorbell{connection, cursor.head}));
  }

  Position cursor;
  std::unique_ptr<Slot[]> slots;
  uint32_t mask = 0;
  uint32_t capacity = 0;
  uint16_t tail = 0;
  uint16_t connection;
  Doorbell doorbell;
  QueueMemory memory;
};

struct SendSlot {
  uint64_t wr_id;
  uint32_t byte_len;
  uint8_t wc_opcode;
  uint8_t wqe_flags;
  uint16_t signals;  // the count of signalled requests, up to and with this one

  bool is_signalled() const { return (wqe_flags & hw::wqe_flag::comp) != 0; }
};

struct SendCursor : Cursor {
  uint16_t signals = 0;
  uint8_t last_size = 0;  // in elements: each WQE says it, so that the firmware can go back
};

struct SendQueue : WorkQueue<SendSlot, SendCursor> {
  using WorkQueue::WorkQueue;

  // Writes the first element of a WQE, whose others have been added.
  void close(SendCursor& at, std::byte* first, hw::WqeHeader header, uint64_t wr_id,
             uint8_t wc_opcode) const {
    header.flags |= always_flags;
    header.prev_wqe_size = std::exchange(at.last_size, header.wqe_size);
    at.signals += (header.flags & hw::wqe_flag::comp) != 0 ? 1 : 0;
    slots[at.head++ & mask] = {wr_id, header.length, wc_opcode, header.flags, at.signals};
    *reinterpret_cast<hw::WqeHeader*>(first) = header;
  }

  const SendSlot& retire_oldest(bool failed) {
    const SendSlot& slot = slots[tail++ & mask];
    signals_retired = slot.signals;
    retire_key_changes(failed);
    return slot;
  }
  void retire_key_changes(bool last_failed) {
    if (!key_changes.empty()) [[unlikely]] {
      key_changes.retire(tail, cursor.head, last_failed);
    }
  }
  uint64_t flush_oldest() { return retire_oldest(true).wr_id; }

  void clear() {
    key_changes.retire(cursor.head, cursor.head, false);
    signals_retired = 0;
    rewind();
  }

  uint16_t signals_retired = 0;
  uint8_t always_flags = 0;
  std::atomic<bool> has_doorbell = false;  // only while the firmware has the queue
  KeyChanges key_changes;
};

struct ReceiveQueue : WorkQueue<uint64_t, Cursor>, PostsReceives<ReceiveQueue> {
  using WorkQueue::WorkQueue;
  static constexpr const char* full_message = "post: the receive queue is full";

  bool add(const auto& request) {
    // A key has only 26 bits here. One with more must not pass for another, so it names no task.
    const auto with_short_key = [](hw::RqSge element) {
      element.flags = std::min(element.flags, (1U << hw::rq_sge_count_shift) - 1);
      return element;
    };
    ElementRing ring = cursor.ring;
    auto& first = *reinterpret_cast<hw::RqSge*>(ring.next);
    const uint32_t count = add_scatter_list(ring, request, max_elements, with_short_key);
    if (count == 0) [[unlikely]] {
      return false;
    }
    first.flags |= count << hw::rq_sge_count_shift;
    cursor.ring.next = ring.next;
    slots[cursor.head++ & mask] = request.wr_id;
    return true;
  }

  uint64_t take_oldest() { return slots[tail++ & mask]; }

  uint32_t max_elements = 0;
};

// The firmware takes a shared queue's WQEs in order, and copies each one's wr_id into the CQE.
struct SharedRing : PostsReceives<SharedRing> {
  static constexpr const char* full_message = "post: the shared receive queue is full";

  uint32_t room() const { return capacity - (posted.wqe_prod - completed); }

  bool add(const auto& request) {
    ElementRing ring = elements;
    std::byte* const header = ring.reserve();
    const uint8_t count = add_scatter_list(ring, request, max_elements, std::identity{});
    if (count == 0) [[unlikely]] {
      return false;
    }
    store(header, Vector64{request.wr_id, count});
    elements.next = ring.next;
    posted = {posted.sge_prod + 1 + count, posted.wqe_prod + 1};
    return true;
  }

  // The firmware reads both counters at once, when a packet needs a WQE.
  void update_producer() const {
    rte_io_wmb();
    __atomic_store_n(reinterpret_cast<uint64_t*>(producers.get()), std::bit_cast<uint64_t>(posted),
                     __ATOMIC_RELEASE);
  }

  ElementRing elements;
  hw::SrqProducers posted{};
  uint32_t completed = 0;
  uint32_t capacity = 0;
  uint32_t max_elements = 0;
  DmaLinePool::Lease producers;
};

static_assert(sizeof(rdmadev_sge) == sizeof(hw::RqSge) &&
              offsetof(rdmadev_sge, length) == offsetof(hw::RqSge, length) &&
              offsetof(rdmadev_sge, lkey) == offsetof(hw::RqSge, flags));
static_assert(offsetof(hw::SrqWqeHeader, num_sges) == sizeof(uint64_t));

}  // namespace rdmadev::qedr
