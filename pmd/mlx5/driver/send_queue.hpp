// The ring of send WQEs, and what the driver remembers of each until it completes.
//
// A WQE is written in one piece, even where it runs past the end of the ring. Spare memory lies
// there, and that part is then copied to the start. The device reads no WQE before the doorbell.
#pragma once

#include "lib/base/vector.hpp"
#include "lib/rdmadev/rings/key_changes.hpp"
#include "lib/rdmadev/rings/shared_words.hpp"
#include "pmd/mlx5/driver/doorbell.hpp"
#include "pmd/mlx5/hw/wqe.hpp"

namespace rdmadev::mlx5 {

// A WQE's place in the ring, its size and its opcode. Both counters wrap at 16 bits, as the
// device's does.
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
  uint32_t imm_or_key;  // immediate data, or the key to invalidate or to change
};

template <class Vector = Vector8>
Vector vector_of(const Control& control) {
  return load<Vector>(&control);
}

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

// A slot for each block, of which a WQE uses its first block's.
struct SlotRing {
  static constexpr uint32_t slot_bytes = sizeof(SendSlot);

  // In bytes, from which one instruction finds both a block's slot and the block.
  uint32_t offset_of(uint32_t block) const { return block * slot_bytes & offset_mask; }
  // The same, for the block in a word's high half.
  uint32_t offset_in(uint32_t word) const { return word / (0x10000 / slot_bytes) & offset_mask; }
  SendSlot* at(size_t offset) const {
    return reinterpret_cast<SendSlot*>(reinterpret_cast<std::byte*>(first) + offset);
  }

  SendSlot* first = nullptr;
  uint32_t offset_mask = 0;
};

// A WQE that has its control segment. The head moves past it only when it is closed.
struct OpenWqe {
  std::byte* start;
  SendSlot* slot;
};

// Adds segments to a WQE that moves no data, such as a UMR.
class WqeWriter {
 public:
  explicit WqeWriter(std::byte* start) : start_(start) {}

  template <class Segment>
  void add(const Segment& segment) {
    store(reserve(sizeof segment), segment);
  }
  // The bytes make whole units.
  std::byte* reserve(uint32_t bytes) { return start_ + std::exchange(bytes_, bytes_ + bytes); }
  size_t units() const { return bytes_ / hw::wqe_unit_size; }

 private:
  std::byte* start_;
  size_t bytes_ = sizeof(hw::ControlSegment);
};

struct SendQueue {
  uint16_t block() const { return head[0]; }
  uint16_t request() const { return head[1]; }
  uint8_t flags() const { return std::bit_cast<Vector8>(head)[offsetof(WqeSummary, flags)]; }
  uint16_t posted_requests() const { return posted_head[1]; }

  // Only the requests that the device has been told of.
  uint16_t in_flight() const { return posted_requests() - tail.request - 1; }
  uint16_t room() const { return capacity + tail.request + 1 - request(); }

  // `control` is the head, with what the request adds to it.
  OpenWqe open(Vector8 control, uint64_t wr_id) const {
    const size_t offset = slots.offset_of(block());
    const OpenWqe wqe{ring + offset * (hw::wqe_block_size / sizeof(SendSlot)), slots.at(offset)};
    store(wqe.slot,
          __builtin_shufflevector(Vector64{wr_id}, std::bit_cast<Vector64>(control), 0, 2));
    store(wqe.start, control_segment_of(control));
    return wqe;
  }

  // For a WQE of one block, which was opened with its size.
  void close(const OpenWqe& wqe) { advance(wqe, Vector16{1, 1}); }

  // For a WQE of any size.
  void close(const OpenWqe& wqe, size_t units) {
    wqe.slot->summary.units = units;
    wqe.start[offsetof(hw::ControlSegment, qpn_ds) + 3] = static_cast<std::byte>(units);
    advance(wqe, steps[units]);
    std::byte* const end = wqe.start + units * hw::wqe_unit_size;
    if (end > ring_end) [[unlikely]] {
      // Without `volatile` the loop becomes a call, for which every WQE would save registers.
      auto* to = reinterpret_cast<volatile Vector8*>(ring);
      for (const std::byte* from = ring_end; from != end; from += hw::wqe_unit_size) {
        *to++ = load<Vector8>(from);
      }
    }
  }

  // These two are for a WQE that moves no data.
  WqeWriter next_wqe() const {
    return WqeWriter{ring + slots.offset_of(block()) * (hw::wqe_block_size / sizeof(SendSlot))};
  }
  void commit(const WqeWriter& wqe, hw::WqeOpcode opcode, uint8_t wqe_flags, uint32_t imm_or_key,
              uint64_t wr_id, uint8_t wc_opcode) {
    auto control = std::bit_cast<Vector32>(head);
    control[1] = wc_opcode << 8 | to_underlying(opcode) << 16 | wqe_flags << 24;
    control[3] = imm_or_key;
    close(open(std::bit_cast<Vector8>(control), wr_id), wqe.units());
  }

  // Makes the next WQE wait for the UMRs before it.
  void fence_next() {
    head |= vector_of<Vector16>({.summary = {.flags = hw::control::small_fence}});
  }

  void ring_doorbell() {
    const std::byte* const wqe = last_wqe;
    update_doorbell_record();
    doorbell.ring(wqe);
  }
  void update_doorbell_record() {
    posted_head = head;
    const uint32_t counter = block();
    // The device may fetch a WQE as soon as the record counts it, doorbell or not.
    rte_io_wmb();
    write_doorbell_record(record, counter);
    // And the doorbell makes it read the record.
    rte_io_wmb();
  }
  bool needs_doorbell() const { return request() != posted_requests(); }
  // Forgets what has been written since the last doorbell.
  void discard_unposted() { head = posted_head; }

  // Before commit(), for the request that it is about to add.
  void note_key_change(PostedKey& key, uint32_t value) { key_changes.note(key, value, request()); }

  // The unsignalled requests before this one are done too.
  const SendSlot& retire(uint16_t first_block, bool failed) {
    const SendSlot& slot = *slots.at(slots.offset_of(first_block));
    tail = slot.summary;
    key_changes.retire(tail.request + 1, posted_requests(), failed);
    return slot;
  }
  uint64_t flush_oldest() {
    return retire(tail.block + divide_up(tail.units, hw::wqe_units_per_block), true).wr_id;
  }

  // Empties the queue of a QP that is new, or that the device has reset or destroyed.
  void clear(uint32_t qpn, bool signals_all) {
    key_changes.retire(request(), request(), false);
    posted_head =
        vector_of<Vector16>({{.flags = signals_all ? hw::control::cq_update : uint8_t{0}}, qpn});
    tail = {.request = UINT16_MAX};
    discard_unposted();
  }

  Vector16 head{};  // a Control for the next WQE: its counters, the QPN and the queue's own flags
  Vector16 posted_head{};  // the head at the last doorbell
  std::byte* last_wqe = nullptr;
  std::byte* ring = nullptr;
  std::byte* ring_end = nullptr;
  SlotRing slots;
  WqeSummary tail{.request = UINT16_MAX};  // the newest WQE that is done
  uint32_t blocks = 1;
  uint32_t capacity = 0;               // in requests; the ring holds that many of the largest
  uint64_t atomic_bytes = UINT64_MAX;  // of an atomic's element, if the device has atomics
  void* record = nullptr;
  Doorbell doorbell;
  KeyChanges key_changes;
  std::unique_ptr<SendSlot[]> slot_memory;

 private:
  // What a WQE of so many units adds to the counters of blocks and requests.
  static constexpr auto steps = [] {
    std::array<Vector16, hw::wqe_max_units + 2> table{};
    for (size_t units = 0; units < table.size(); ++units) {
      table[units] = Vector16{static_cast<uint16_t>(divide_up(units, hw::wqe_units_per_block)), 1};
    }
    return table;
  }();

  void advance(const OpenWqe& wqe, Vector16 step) {
    last_wqe = wqe.start;
    head = (head + step) & ~vector_of<Vector16>({.summary = {.flags = hw::control::fence_mask}});
  }
};

}  // namespace rdmadev::mlx5
