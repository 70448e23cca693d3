// The common requests, in tight loops: a SEND, WRITE or READ of one element, which fills one block.
#pragma once

#include "lib/base/vector.hpp"
#include "pmd/mlx5/driver/queue_pair.hpp"

namespace rdmadev::mlx5 {

// A request's num_sge, opcode and send_flags, as one word.
inline uint32_t shape_of(const rdmadev_send_wr& request) {
  static_assert(offsetof(rdmadev_send_wr, imm_data) == offsetof(rdmadev_send_wr, num_sge) + 4);
  return load<uint32_t>(&request.num_sge);
}

// What all plain requests of one shape have in common.
struct alignas(32) PlainShape {
  enum Loop : uint8_t { none, remote, message, with_word, inlined };

  std::array<uint32_t, 4> control;  // in host order, without the index and the QP
  Loop loop;
  uint8_t wc_opcode;
  uint8_t data_offset;
  uint32_t word_mask;
};

// Writes requests for as long as they have the first one's shape, up to the end of the ring.
// Returns the first that it has not written.
template <PlainShape::Loop loop, bool alone>
[[gnu::always_inline]] inline const rdmadev_send_wr* write_run(SendQueue& queue,
                                                               const PlainShape& shape,
                                                               const rdmadev_send_wr* request,
                                                               const rdmadev_send_wr* end) {
  using enum PlainShape::Loop;
  const uint32_t wanted = shape_of(*request);
  const size_t index = queue.head.block & queue.block_mask;
  // Stores to the ring could alias the queue's members, so the loop works on copies.
  std::byte* wqe = queue.ring + index * hw::wqe_block_size;
  SendSlot* slot = &queue.slots[index];
  SendSlot* const slots_end = &queue.slots[queue.block_mask] + 1;
  const size_t data_offset = loop == remote    ? 2 * hw::wqe_unit_size
                             : loop == message ? hw::wqe_unit_size
                                               : shape.data_offset;
  Vector32 control =
      load<Vector32>(&shape.control) | queue.control | Vector32{uint32_t{queue.head.block} << 8};
  auto note = std::bit_cast<Vector16>(
      Vector32{0, 0, std::bit_cast<uint32_t>(queue.head), uint32_t{shape.wc_opcode} << 8});
  const rdmadev_send_wr* const first = request;

  do {
    const rdmadev_sge& element = *request->sg_list;
    const uint32_t length = element.length;
    const size_t inline_room = hw::wqe_block_size - sizeof(hw::InlineSegment) - data_offset;
    if (length - 1 >= (loop == inlined ? inline_room : max_element_bytes)) [[unlikely]] {
      break;
    }
    if constexpr (loop != message) {
      // In a SEND the data takes this segment's place, which costs less than a branch.
      const auto target = load<Vector32>(&request->wr.rdma) & Vector32{~0U, ~0U, ~0U, 0};
      store(wqe + hw::wqe_unit_size,
            pick_bytes<7, 6, 5, 4, 3, 2, 1, 0, 11, 10, 9, 8, 12, 13, 14, 15>(target));
    }
    Vector32 own = control;
    if constexpr (loop == inlined) {
      store(wqe + data_offset, hw::InlineSegment{length | hw::inline_segment_flag});
      copy_short(wqe + data_offset + sizeof(hw::InlineSegment),
                 reinterpret_cast<const std::byte*>(element.addr), length);
      // The shape counts one unit of data.
      own[1] += (sizeof(hw::InlineSegment) + length - 1) / hw::wqe_unit_size;
    } else {
      store(wqe + data_offset, scatter_entry_of(element));
    }
    if constexpr (loop >= with_word) {
      own[3] = request->imm_data & shape.word_mask;
    }
    store(wqe, to_big_endian(own));
    control += Vector32{1 << 8};
    note += Vector16{0, 0, 0, 0, 1, 1};
    store(slot, std::bit_cast<Vector64>(note) | Vector64{request->wr_id});
    wqe += hw::wqe_block_size;
    ++slot;
    ++request;
  } while (!alone && request != end && slot != slots_end && shape_of(*request) == wanted);

  if (request != first) [[likely]] {
    queue.head = std::bit_cast<SendPosition>(std::bit_cast<Vector32>(note)[2]);
    queue.last_wqe = wqe - hw::wqe_block_size;
  }
  return request;
}

}  // namespace rdmadev::mlx5
