// The ring of send WQEs, and what the driver remembers of each until it completes.
//
// The card reads ahead in the ring at any time, 64 bytes at once. It believes a WQE's first block
// if the owner bit says so, and any other block unless that opens with the stamp. So a block's
// first word is written last, a WQE's first block last of all, and a used WQE is stamped again
// before the card can come within reach of it.
#pragma once

#include <rte_atomic.h>

#include "lib/base/vector.hpp"
#include "lib/bus/pci_function.hpp"
#include "lib/rdmadev/rings/key_changes.hpp"
#include "pmd/mlx4/hw/registers.hpp"
#include "pmd/mlx4/hw/uar.hpp"
#include "pmd/mlx4/hw/wqe.hpp"

namespace rdmadev::mlx4 {

// What comes before the data in the largest ordinary WQE of a type of QP.
constexpr uint32_t header_bytes(uint32_t qp_type) {
  return sizeof(hw::ControlSegment) + (qp_type == RDMADEV_QPT_UD
                                           ? sizeof(hw::DatagramSegment)
                                           : sizeof(hw::RemoteAddressSegment));
}

// Inline data needs a new segment in each block.
constexpr uint32_t inline_room(uint32_t header, uint32_t wqe_bytes) {
  const uint32_t segments = divide_up(wqe_bytes, hw::wqe_block_size) - header / hw::wqe_block_size;
  return wqe_bytes - header - segments * sizeof(hw::InlineSegment);
}

// A WQE is put together here, and then copied in the order that the card needs.
class WqeDraft {
 public:
  hw::ControlSegment& control() { return *reinterpret_cast<hw::ControlSegment*>(bytes_.data()); }
  const std::byte* data() const { return bytes_.data(); }
  uint32_t size() const { return size_; }

  template <class Segment>
  void add(const Segment& segment) {
    store(&bytes_[size_], segment);
    size_ += sizeof segment;
  }

  // Continues the inline data, which end_inline() pads.
  void add_inline(const void* from, size_t length) {
    for (const auto* next = static_cast<const std::byte*>(from); length != 0;) {
      if (segment_ == 0 || size_ % hw::wqe_block_size == 0) {
        segment_ = std::exchange(size_, size_ + sizeof(hw::InlineSegment));
      }
      const size_t part = std::min<size_t>(length, hw::wqe_block_size - size_ % hw::wqe_block_size);
      std::memcpy(&bytes_[size_], next, part);
      size_ += part;
      next += part;
      length -= part;
      store(&bytes_[segment_],
            hw::InlineSegment{static_cast<uint32_t>(size_ - segment_ - sizeof(hw::InlineSegment)) |
                              hw::inline_segment_flag});
    }
  }
  void end_inline() {
    size_ = align_up(size_, hw::wqe_unit_size);
    segment_ = 0;
  }

 private:
  alignas(hw::wqe_block_size) std::array<std::byte, 1024> bytes_;
  uint32_t size_ = sizeof(hw::ControlSegment);
  uint32_t segment_ = 0;  // where the open inline segment starts
};

// Laid out as the first half of a completion.
struct SendSlot {
  uint64_t wr_id;
  uint32_t no_qp_num;
  uint8_t wc_status;
  uint8_t wc_opcode;
  uint16_t wc_flags;
};
static_assert(offsetof(SendSlot, wc_opcode) == offsetof(rdmadev_wc, opcode));

struct SendQueue {
  uint16_t in_flight() const { return head - tail; }
  uint32_t room() const { return capacity - in_flight(); }
  std::byte* wqe_at(uint32_t counter) const {
    return ring + (size_t{counter & (size - 1)} << log_stride);
  }
  uint32_t owner_at(uint32_t counter) const {
    return (counter & size) != 0 ? hw::control::owner : 0;
  }

  // The word that makes a block count.
  static void publish(std::byte* block, uint32_t stored_word) {
    rte_io_wmb();
    __atomic_store_n(reinterpret_cast<uint32_t*>(block), stored_word, __ATOMIC_RELEASE);
  }

  // The draft's control segment lacks only its size and its owner bit.
  void commit(WqeDraft& draft, uint64_t wr_id, uint8_t wc_opcode) {
    draft.control().fence_size |= draft.size() / hw::wqe_unit_size;
    draft.control().owner_opcode = draft.control().owner_opcode | owner_at(head);
    unstamped += draft.size() > hw::wqe_block_size ? 1 : 0;
    std::byte* const wqe = wqe_at(head);
    for (size_t offset = align_up(draft.size(), hw::wqe_block_size); offset != 0;) {
      offset -= hw::wqe_block_size;
      constexpr size_t word = sizeof(uint32_t);
      std::memcpy(wqe + offset + word, draft.data() + offset + word, hw::wqe_block_size - word);
      publish(wqe + offset, load<uint32_t>(draft.data() + offset));
    }
    slots[head++ & (size - 1)] = {.wr_id = wr_id, .wc_opcode = wc_opcode};
  }

  // Before so many are posted. There is room for them, so what they bring within the card's reach
  // has completed.
  void stamp_ahead(uint32_t count) {
    for (uint32_t counter = head + size - capacity; unstamped != 0 && count != 0;
         ++counter, --count) {
      auto& control = *reinterpret_cast<hw::ControlSegment*>(wqe_at(counter));
      if (const uint32_t bytes = control.units() * hw::wqe_unit_size; bytes > hw::wqe_block_size) {
        stamp(counter, bytes);
        control.fence_size = 0;
        --unstamped;
      }
    }
  }

  void stamp(uint32_t counter, uint32_t bytes) const {
    for (uint32_t offset = hw::wqe_block_size; offset < bytes; offset += hw::wqe_block_size) {
      store(wqe_at(counter) + offset, hw::wqe_stamp);
    }
  }

  template <bool mapped>
  void ring_doorbell() const {
    rte_io_wmb();
    if constexpr (mapped) {
      *doorbell = doorbell_word;
    } else {
      function->write32(hw::doorbell_bar, doorbell_offset, doorbell_word);
    }
  }

  // The unsignalled requests before this one are done too.
  const SendSlot& retire(uint16_t counter, bool failed) {
    tail = counter + 1;
    if (!key_changes.empty()) {
      key_changes.retire(tail, head, failed);
    }
    return slots[counter & (size - 1)];
  }
  uint64_t flush_oldest() { return retire(tail, true).wr_id; }

  // For a QP in RESET: forgets every request, and takes every WQE from the card.
  void clear() {
    key_changes.retire(head, head, false);
    head = tail = 0;
    unstamped = 0;
    for (uint32_t counter = 0; counter < size; ++counter) {
      store(wqe_at(counter), hw::ControlSegment{.owner_opcode = hw::control::owner});
      stamp(counter, 1U << log_stride);
    }
  }

  std::byte* ring = nullptr;
  std::unique_ptr<SendSlot[]> slots;
  uint32_t size = 0;      // a power of two
  uint32_t capacity = 0;  // the rest is headroom
  uint32_t log_stride = 0;
  uint16_t head = 0;
  uint16_t tail = 0;
  uint32_t unstamped = 0;  // WQEs that have covered a stamp
  uint32_t always_flags = 0;
  uint32_t doorbell_word = 0;
  volatile uint32_t* doorbell = nullptr;  // null if it must be rung through the function
  PciFunction* function = nullptr;
  uint64_t doorbell_offset = 0;
  KeyChanges key_changes;
};

}  // namespace rdmadev::mlx4
