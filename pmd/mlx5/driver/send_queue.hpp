// The ring of send WQEs, and what the driver remembers of each until it completes.
//
// A WQE is written straight on, even past the end of the ring. Spare memory lies there, and what
// hangs over is then copied to the start. The device reads no WQE before the doorbell.
#pragma once

#include "lib/base/vector.hpp"
#include "lib/rdmadev/rings/key_changes.hpp"
#include "lib/rdmadev/rings/shared_words.hpp"
#include "pmd/mlx5/driver/doorbell.hpp"
#include "pmd/mlx5/hw/wqe.hpp"

namespace rdmadev::mlx5 {

// Where a WQE stands, and what it is. Both counters wrap at 16 bits, as the device's does.
struct WqeSummary {
  uint16_t block;
  uint16_t request;
  uint8_t units;
  uint8_t wc_opcode;
  hw::WqeOpcode opcode;
  uint8_t flags;  // of hw::control
};

// What a control segment says, in host order. It fills one vector, so that a few instructions
// combine the queue's part with the request's, and one shuffle gives the segment.
struct alignas(16) Control {
  WqeSummary summary;
  uint32_t qpn;
  uint32_t word;  // immediate data, or a key
};

inline Vector8 vector_of(const Control& control) { return load<Vector8>(&control); }

inline Vector8 control_segment_of(Vector8 control) {
  constexpr int zero = 11;                // the top byte of the QPN
  return pick_bytes<zero, 1, 0, 6,        // opmod, index and opcode
                    10, 9, 8, 4,          // QPN and size
                    zero, zero, zero, 7,  // flags
                    15, 14, 13, 12>(control);
}

// Its wr_id and wc_opcode lie where a completion has them.
struct SendSlot {
  uint64_t wr_id;
  WqeSummary summary;
};
static_assert(offsetof(SendSlot, summary.wc_opcode) == offsetof(rdmadev_wc, opcode));

// A WQE whose data has yet to be written.
struct OpenWqe {
  Vector8 control;
  std::byte* start;
  SendSlot* slot;
};

// All that it takes to add WQEs to the ring.
struct SendCursor {
  uint16_t block() const { return std::bit_cast<Vector16>(head)[0]; }
  uint16_t request() const { return std::bit_cast<Vector16>(head)[1]; }
  uint8_t flags() const { return head[offsetof(WqeSummary, flags)]; }

  // In bytes, from which one instruction finds both a block's slot and the block.
  uint32_t slot_offset(uint32_t block) const { return block * sizeof(SendSlot) & slot_offset_mask; }
  SendSlot* slot_at(size_t offset) const {
    return reinterpret_cast<SendSlot*>(reinterpret_cast<std::byte*>(slots) + offset);
  }

  OpenWqe open(Vector8 control, uint64_t wr_id) const {
    const size_t offset = slot_offset(std::bit_cast<Vector32>(head)[0]);
    SendSlot* const slot = slot_at(offset);
    slot->wr_id = wr_id;
    return {control, ring + offset * (hw::wqe_block_size / sizeof(SendSlot)), slot};
  }

  // For a WQE of one block, whose control has its size.
  void close(const OpenWqe& wqe) { close(wqe.control, wqe, Vector16{1, 1}); }

  // For any WQE. `end` is the end of its last segment.
  void close(const OpenWqe& wqe, const std::byte* end) {
    const size_t units = divide_up(end - wqe.start, hw::wqe_unit_size);
    Vector8 control = wqe.control;
    control[offsetof(WqeSummary, units)] = units;
    close(control, wqe, steps[units]);
    if (end > ring_end) [[unlikely]] {
      for (size_t done = 0; ring_end + done < end; done += hw::wqe_unit_size) {
        store(ring + done, load<Vector8>(ring_end + done));
        rte_compiler_barrier();  // or the loop becomes a call, for which every WQE saves registers
      }
    }
  }

  // Makes the next WQE wait for the UMRs before it.
  void fence_next() { head[offsetof(WqeSummary, flags)] |= hw::control::small_fence; }

  void advance_to(const SendCursor& copy) {
    head = copy.head;
    last_wqe = copy.last_wqe;
  }

  Vector8 head{};  // a Control for the next WQE: its counters, the QPN and the queue's own flags
  std::byte* last_wqe = nullptr;
  std::byte* ring = nullptr;
  std::byte* ring_end = nullptr;
  SendSlot* slots = nullptr;  // by the WQE's first block
  uint32_t slot_offset_mask = 0;

 private:
  // What a WQE of so many units adds to the counters of blocks and requests.
  static constexpr auto steps = [] {
    std::array<Vector16, hw::wqe_max_units + 2> table{};
    for (size_t units = 0; units < table.size(); ++units) {
      table[units] = Vector16{static_cast<uint16_t>(divide_up(units, hw::wqe_units_per_block)), 1};
    }
    return table;
  }();

  void close(Vector8 control, const OpenWqe& wqe, Vector16 step) {
    store(&wqe.slot->summary, std::bit_cast<Vector64>(control)[0]);
    store(wqe.start, control_segment_of(control));
    last_wqe = wqe.start;
    constexpr Control fence{.summary = {.flags = hw::control::fence_mask}};
    head = std::bit_cast<Vector8>(std::bit_cast<Vector16>(head) + step) & ~vector_of(fence);
  }
};

// Adds segments to a WQE that is no transfer.
class WqeWriter {
 public:
  explicit WqeWriter(std::byte* start) : end_(start + sizeof(hw::ControlSegment)) {}

  template <class Segment>
  void add(const Segment& segment) {
    store(reserve(sizeof segment), segment);
  }
  std::byte* reserve(uint32_t bytes) { return std::exchange(end_, end_ + bytes); }
  const std::byte* end() const { return end_; }

 private:
  std::byte* end_;
};

struct SendQueue {
  // Only the requests that the device has been told of.
  uint16_t in_flight() const { return announced.summary.request - tail.request - 1; }
  uint16_t room() const { return capacity + tail.request + 1 - cursor.request(); }

  WqeWriter next_wqe() const {
    return WqeWriter{cursor.ring + size_t{cursor.block() & (blocks - 1)} * hw::wqe_block_size};
  }
  void commit(const WqeWriter& wqe, hw::WqeOpcode opcode, uint8_t flags, uint32_t word,
              uint64_t wr_id, uint8_t wc_opcode) {
    auto control = std::bit_cast<Vector32>(cursor.head);
    control[1] = wc_opcode << 8 | to_underlying(opcode) << 16 | flags << 24;
    control[3] = word;
    cursor.close(cursor.open(std::bit_cast<Vector8>(control), wr_id), wqe.end());
  }

  void ring_doorbell() {
    const std::byte* const wqe = cursor.last_wqe;
    announce();
    doorbell.ring(wqe);
  }
  void announce() {
    store(&announced, cursor.head);
    // The device may fetch a WQE as soon as the record counts it, doorbell or not.
    rte_io_wmb();
    write_doorbell_record(record, cursor.block());
    // And the doorbell makes it read the record.
    rte_io_wmb();
  }
  bool has_unannounced() const { return cursor.request() != announced.summary.request; }
  // Forgets what has been written since the last doorbell.
  void take_back() { cursor.head = vector_of(announced); }

  // Before commit(), for the request that it is about to add.
  void note_key_change(PostedKey& key, uint32_t value) {
    key_changes.note(key, value, cursor.request());
  }

  // The unsignalled requests before this one are done too.
  const SendSlot& retire(uint16_t block, bool failed) {
    const SendSlot& slot = slots[block & (blocks - 1)];
    tail = slot.summary;
    retire_key_changes(failed);
    return slot;
  }
  void retire_key_changes(bool last_failed) {
    if (!key_changes.empty()) [[unlikely]] {
      key_changes.retire(tail.request + 1, announced.summary.request, last_failed);
    }
  }
  uint64_t flush_oldest() {
    return retire(tail.block + divide_up(tail.units, hw::wqe_units_per_block), true).wr_id;
  }

  // Empties the queue of a QP that is new, or that the device has reset or destroyed.
  void clear(uint32_t qpn, bool signals_all) {
    key_changes.retire(cursor.request(), cursor.request(), false);
    announced = {{.flags = signals_all ? hw::control::cq_update : uint8_t{0}}, qpn};
    tail = {.request = UINT16_MAX};
    take_back();
  }

  SendCursor cursor;
  Control announced{};                     // the cursor's head at the last doorbell
  WqeSummary tail{.request = UINT16_MAX};  // the newest WQE that is done
  uint32_t blocks = 1;
  uint32_t capacity = 0;               // in requests; the ring holds that many of the largest
  uint64_t atomic_bytes = UINT64_MAX;  // of an atomic's element, if the device has atomics
  void* record = nullptr;
  Doorbell doorbell;
  KeyChanges key_changes;
  std::unique_ptr<SendSlot[]> slots;
};

}  // namespace rdmadev::mlx5
