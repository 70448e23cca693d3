// A QP's two queues, and a shared one. Each is a ring of 16-byte elements. It has room for as many
// of the largest WQE as may be in flight, so only WQEs are counted.
#pragma once

#include "lib/rdmadev/rings/key_changes.hpp"
#include "lib/rdmadev/rings/request_rules.hpp"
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
  template <class Element>
  void add(const Element& element) {
    static_assert(sizeof element == hw::wqe_element_size);
    store(next, element);
    next += sizeof element;
    next = next == end ? begin : next;
  }

  std::byte* next = nullptr;
  std::byte* end = nullptr;
  std::byte* begin = nullptr;
};

// One element may hold all of it.
inline constexpr uint32_t max_message_bytes = 1U << 31;

// A receive's elements without the empty ones. The firmware wants at least one, which may be empty.
struct ScatterList {
  // Calls refuse() when it gives none.
  static std::optional<ScatterList> of(const rdmadev_recv_wr& request, uint32_t max_elements) {
    if (!may_receive(request, max_elements, max_message_bytes)) {
      return std::nullopt;
    }
    ScatterList list;
    const auto end = std::ranges::copy_if(std::span{request.sg_list, request.num_sge},
                                          list.elements.begin(), &rdmadev_sge::length)
                         .out;
    list.count = std::max<uint8_t>(end - list.elements.begin(), 1);
    return list;
  }

  std::span<const rdmadev_sge> used() const { return std::span{elements}.first(count); }

  std::array<rdmadev_sge, hw::max_sges> elements{};
  uint8_t count = 0;
};

// What the two queues of a QP have in common. Their counters wrap at 16 bits.
template <class Slot>
struct WorkQueue {
  WorkQueue(DoorbellBar& doorbells, uint32_t place, uint16_t own_connection)
      : connection(own_connection), doorbell(doorbells, doorbells.rdma_region + place) {}

  Result<> allocate(DmaMemory& from, uint32_t wqes, uint32_t elements_each,
                    std::string_view purpose) {
    memory = RDMADEV_TRY(
        QueueMemory::allocate(from, ElementRing::bytes_for(wqes, elements_each), purpose));
    ring.lay_over(memory);
    capacity = wqes;
    mask = std::bit_ceil(wqes) - 1;
    slots = std::make_unique<Slot[]>(mask + 1);
    return {};
  }

  // For a QP in RESET.
  void rewind() {
    head = tail = 0;
    ring.next = ring.begin;
    doorbell.forget();
  }

  uint16_t in_flight() const { return head - tail; }
  uint32_t room() const { return capacity - in_flight(); }
  uint32_t doorbell_word() const {
    return std::bit_cast<uint32_t>(hw::QueueDoorbell{connection, head});
  }

  ElementRing ring;
  std::unique_ptr<Slot[]> slots;
  uint32_t mask = 0;
  uint32_t capacity = 0;
  uint16_t head = 0;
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

struct SendQueue : WorkQueue<SendSlot> {
  using WorkQueue::WorkQueue;

  const SendSlot& retire_oldest(bool failed) {
    const SendSlot& slot = slots[tail++ & mask];
    signals_retired = slot.signals;
    if (!key_changes.empty()) {
      key_changes.retire(tail, head, failed);
    }
    return slot;
  }
  uint64_t flush_oldest() { return retire_oldest(true).wr_id; }

  void clear() {
    key_changes.retire(head, head, false);
    signals = signals_retired = last_size = 0;
    rewind();
  }

  uint16_t signals = 0;
  uint16_t signals_retired = 0;
  uint8_t last_size = 0;  // in elements: each WQE says it, so that the firmware can go back
  uint8_t always_flags = 0;
  KeyChanges key_changes;
};

struct ReceiveQueue : WorkQueue<uint64_t> {
  using WorkQueue::WorkQueue;

  uint64_t take_oldest() { return slots[tail++ & mask]; }
};

}  // namespace rdmadev::qedr
