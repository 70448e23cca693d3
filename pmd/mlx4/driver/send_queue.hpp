// The ring of send WQEs, and what the driver remembers of each until it completes.
//
// The card reads ahead in the ring at any time, 64 bytes at once. It believes a WQE's first block
// if the owner bit says so, and any other block unless that opens with the stamp. So the first word
// of every block is held back until the WQE is whole, and that of its first block is stored last. A
// used WQE is stamped again before the card can come within reach of it.
#pragma once

#include <rte_atomic.h>

#include "lib/rdmadev/rings/key_changes.hpp"
#include "lib/rdmadev/rings/payload_copy.hpp"
#include "lib/rdmadev/rings/receive_ring.hpp"
#include "pmd/mlx4/driver/doorbell.hpp"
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

// Stores a block's first word, which tells the card that the block is valid.
inline void publish(std::byte* block, Be32 word) {
  rte_io_wmb();
  __atomic_store_n(reinterpret_cast<uint32_t*>(block), word.raw(), __ATOMIC_RELEASE);
}

// For a data segment that opens a block. Returns the word that it has left out.
inline Be32 store_but_first_word(std::byte* block, Vector8 segment) {
  const auto words = std::bit_cast<Vector32>(segment);
  store(block + offsetof(hw::DataSegment, lkey), words[1]);
  store(block + offsetof(hw::DataSegment, addr), std::bit_cast<Vector64>(segment)[1]);
  return Be32::from_raw(words[0]);
}

// Adds the data to a WQE, and sets aside the first word of each block that it opens. So the card
// sees nothing of it before SendQueue::close(), and a request may still be given up.
struct DataWriter {
  // It leaves out empty elements, and returns false for one that is too long.
  bool add_elements(const auto& elements) {
    for (const auto& element : elements) {
      if (fits_segment(element.length)) [[likely]] {
        add(scatter_entry_of(element));
      } else if (element.length != 0) {
        return false;
      }
    }
    return true;
  }

  // Each piece has `addr` and `length`. It returns false if they exceed the limit.
  bool add_inline(const auto& pieces, size_t limit) {
    constexpr size_t header = sizeof(hw::InlineSegment);
    constexpr size_t full = hw::wqe_block_size - header;
    void* byte_count = room_in_block() == 0 ? static_cast<void*>(held++) : end;
    const std::byte* data = end += header;
    for (const auto& piece : pieces) {
      const auto* from = reinterpret_cast<const std::byte*>(piece.addr);
      size_t left = piece.length;
      if (__builtin_sub_overflow(limit, left, &limit)) [[unlikely]] {
        return false;
      }
      if (const size_t room = room_in_block(); left > room) {
        copy_payload(end, from, room);
        store(byte_count, inline_segment(end + room - data));
        for (end += room + header, from += room, left -= room; left > full;
             end += hw::wqe_block_size, from += full, left -= full) {
          std::memcpy(end, from, full);
          *held++ = inline_segment(full);
        }
        byte_count = held++;
        data = end;
      }
      copy_payload(end, from, left);
      end += left;
    }
    store(byte_count, inline_segment(end - data));
    end += -reinterpret_cast<uintptr_t>(end) % hw::wqe_unit_size;
    return true;
  }

  std::byte* end;
  Be32* held;  // where the next block's first word goes

 private:
  size_t room_in_block() const { return -reinterpret_cast<uintptr_t>(end) % hw::wqe_block_size; }
  static Be32 inline_segment(uint32_t bytes) { return bytes | hw::inline_segment_flag; }

  void add(Vector8 segment) {
    if (reinterpret_cast<uintptr_t>(end) % hw::wqe_block_size != 0) {
      store(end, segment);
    } else {
      *held++ = store_but_first_word(end, segment);
    }
    end += sizeof segment;
  }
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

// Where the next WQE goes.
struct SendCursor {
  hw::ControlSegment& control() const { return *reinterpret_cast<hw::ControlSegment*>(wqe); }

  std::byte* wqe = nullptr;
  SendSlot* slot = nullptr;
  Be32 owner = 0;  // the bit that gives a WQE to the card on this lap
  uint16_t head = 0;
};

struct SendQueue {
  uint16_t in_flight() const { return cursor.head - tail; }
  uint32_t room() const { return capacity - in_flight(); }
  std::byte* wqe_at(uint32_t counter) const { return ring + (counter & (size - 1)) * stride; }

  // Starts a WQE with all of its control segment but the first word. That needs room, and then the
  // WQE that it brings within the card's reach has completed.
  void open(const SendCursor& at, const hw::ControlSegment& control, uint32_t imm_or_rkey) const {
    if (stride > hw::wqe_block_size) {
      std::byte* reached = at.wqe + headroom_bytes;
      reached -= reached >= ring_end ? ring_end - ring : 0;
      stamp(reached, reinterpret_cast<hw::ControlSegment*>(reached)->units() * hw::wqe_unit_size);
    }
    store(&at.control().vlan_tag,
          load<uint64_t>(&control.vlan_tag) | load<uint64_t>(&always.vlan_tag));
    at.control().imm = Be32::from_raw(Be32{imm_or_rkey}.raw() & control.imm.raw());
  }

  DataWriter data_at(const SendCursor& at, size_t offset) { return {at.wqe + offset, held.data()}; }

  // For a WQE of one block, whose control segment has its size.
  void close(SendCursor& at, const hw::ControlSegment& control) const {
    publish(at.wqe, Be32::from_raw(control.owner_opcode.raw() | at.owner.raw()));
    ++at.head;
    ++at.slot;
    at.wqe += stride;
    if (at.wqe == ring_end) [[unlikely]] {
      at = {ring, slots.get(), at.owner ^ hw::control::owner, at.head};
    }
  }

  // For any WQE.
  void close(SendCursor& at, const hw::ControlSegment& control, const DataWriter& data) const {
    at.control().fence_size = (control.fence_size & hw::control::fence) |
                              static_cast<size_t>(data.end - at.wqe) / hw::wqe_unit_size;
    std::byte* block = at.wqe;
    for (const Be32* word = held.data(); word != data.held; ++word) {
      publish(block += hw::wqe_block_size, *word);
    }
    close(at, control);
  }

  void ring_doorbell() {
    rte_io_wmb();
    if (doorbell.is_plain()) {
      doorbell.ring_plain();
    } else {
      doorbell.ring(wqe_at(cursor.head - 1), cursor.head - 1);
    }
  }

  // The unsignalled requests before this one are done too.
  const SendSlot& retire(uint16_t counter, bool failed) {
    tail = counter + 1;
    if (!key_changes.empty()) [[unlikely]] {
      key_changes.retire(tail, cursor.head, failed);
    }
    return slots[counter & (size - 1)];
  }
  uint64_t flush_oldest() { return retire(tail, true).wr_id; }

  // For a QP in RESET: forgets every request, and takes every WQE from the card.
  void clear() {
    key_changes.retire(cursor.head, cursor.head, false);
    cursor = {ring, slots.get()};
    tail = 0;
    doorbell.rewind();
    for (std::byte* wqe = ring; wqe != ring_end; wqe += stride) {
      store(wqe, hw::ControlSegment{.owner_opcode = hw::control::owner});
      stamp(wqe, stride);
    }
  }

  SendCursor cursor;
  uint16_t tail = 0;
  uint32_t size = 0;      // a power of two
  uint32_t capacity = 0;  // the rest is headroom
  size_t stride = 0;
  size_t headroom_bytes = 0;
  std::byte* ring = nullptr;
  std::byte* ring_end = nullptr;
  std::unique_ptr<SendSlot[]> slots;
  hw::ControlSegment always{};         // the flags that every WQE has
  uint64_t atomic_bytes = UINT64_MAX;  // of an atomic's element, if the device has atomics
  Doorbell doorbell;
  KeyChanges key_changes;
  // The first words of the open WQE's later blocks.
  std::array<Be32, hw::wqe_max_units * hw::wqe_unit_size / hw::wqe_block_size> held{};

 private:
  static void stamp(std::byte* wqe, size_t bytes) {
    for (size_t offset = hw::wqe_block_size; offset < bytes; offset += hw::wqe_block_size) {
      store(wqe + offset, hw::wqe_stamp);
    }
  }
};

}  // namespace rdmadev::mlx4
