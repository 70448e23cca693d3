// The ring of send WQEs, and what the driver remembers of each until it completes.
#pragma once

#include "lib/base/vector.hpp"
#include "lib/rdmadev/rings/key_changes.hpp"
#include "lib/rdmadev/rings/shared_words.hpp"
#include "pmd/mlx5/driver/registers.hpp"
#include "pmd/mlx5/hw/wqe.hpp"

namespace rdmadev::mlx5 {

// Writes one WQE unit by unit, going round the end of the ring.
class WqeWriter {
 public:
  WqeWriter(std::byte* ring, uint32_t ring_bytes, uint32_t start)
      : ring_(ring), mask_(ring_bytes - 1), start_(start), end_(start + hw::wqe_unit_size) {}

  // No segment straddles the end of the ring, given where each kind stands in a WQE.
  template <class Segment>
  void add(const Segment& segment) {
    store(reserve(sizeof segment), segment);
  }
  std::byte* reserve(uint32_t bytes) { return ring_ + (std::exchange(end_, end_ + bytes) & mask_); }

  void add_bytes(const void* from, uint32_t bytes) {
    const uint32_t before_end = std::min(bytes, mask_ + 1 - (end_ & mask_));
    std::memcpy(reserve(bytes), from, before_end);
    if (before_end != bytes) [[unlikely]] {
      std::memcpy(ring_, static_cast<const std::byte*>(from) + before_end, bytes - before_end);
    }
  }

  uint32_t units() const { return divide_up(end_ - start_, hw::wqe_unit_size); }

 private:
  std::byte* ring_;
  uint32_t mask_;
  uint32_t start_;
  uint32_t end_;
};

// Both counters wrap at 16 bits, as the device's does.
struct SendPosition {
  uint16_t block;
  uint16_t request;
};

// Laid out as the first half of a completion, with `next` in the place of its QP number.
struct SendSlot {
  uint64_t wr_id;
  SendPosition next;  // where the queue stands once this request is done
  uint8_t wc_status;
  uint8_t wc_opcode;
  uint16_t wc_flags;
};
static_assert(offsetof(SendSlot, wc_opcode) == offsetof(rdmadev_wc, opcode));

struct SendQueue {
  uint16_t in_flight() const { return head.request - tail.request; }
  uint32_t room() const { return capacity - in_flight(); }
  uint8_t always_flags() const { return control[2]; }
  std::byte* block_at(uint16_t block) const {
    return ring + size_t{block & block_mask} * hw::wqe_block_size;
  }
  WqeWriter next_wqe() const {
    return {ring, (block_mask + 1) * hw::wqe_block_size, head.block * hw::wqe_block_size};
  }

  // Writes the control segment, which makes the WQE part of the queue.
  void commit(const WqeWriter& wqe, hw::WqeOpcode opcode, uint8_t flags, uint32_t immediate,
              uint64_t wr_id, uint8_t wc_opcode) {
    const SendPosition at = head;
    last_wqe = block_at(at.block);
    store(last_wqe,
          hw::ControlSegment{.opmod_idx_opcode = uint32_t{at.block} << 8 | to_underlying(opcode),
                             .qpn_ds = qpn << 8 | wqe.units(),
                             .fm_ce_se = flags,
                             .imm = immediate});
    head.block += divide_up(wqe.units(), hw::wqe_units_per_block);
    ++head.request;
    slots[at.block & block_mask] = {.wr_id = wr_id, .next = head, .wc_opcode = wc_opcode};
  }

  template <bool mapped>
  void ring_doorbell() {
    // The device may fetch a WQE as soon as the record counts it, doorbell or not.
    rte_io_wmb();
    write_doorbell_record(record, head.block);
    // And the doorbell makes it read the record.
    rte_io_wmb();
    doorbell.ring<mapped>(load<uint64_t>(last_wqe));
  }

  // Before commit(), for the request that it is about to add.
  void note_key_change(PostedKey& key, uint32_t value) {
    key_changes.note(key, value, head.request);
  }

  // The unsignalled requests before this one are done too.
  const SendSlot& retire(uint16_t block, bool failed) {
    const SendSlot& slot = slots[block & block_mask];
    tail = slot.next;
    if (!key_changes.empty()) [[unlikely]] {
      key_changes.retire(tail.request, head.request, failed);
    }
    return slot;
  }
  uint64_t flush_oldest() { return retire(tail.block, true).wr_id; }
  // Forgets every request, for a QP that the device has reset or destroyed.
  void clear() {
    key_changes.retire(head.request, head.request, false);
    head = tail = {};
    next_fence = 0;
  }

  Vector32 control{};  // what each control segment holds, in host order
  std::byte* ring = nullptr;
  std::unique_ptr<SendSlot[]> slots;  // by the WQE's first block
  uint32_t block_mask = 0;
  uint32_t capacity = 0;  // in requests; the ring holds that many of the largest
  SendPosition head{};
  SendPosition tail{};
  uint32_t qpn = 0;
  uint8_t next_fence = 0;
  std::byte* last_wqe = nullptr;
  void* record = nullptr;
  Doorbell doorbell;
  KeyChanges key_changes;
};

}  // namespace rdmadev::mlx5
