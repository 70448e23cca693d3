// A driver works out at compile time what all WQEs of one kind of request have in common, and calls
// that a recipe. These are the parts that do not depend on the card.
#pragma once

#include "lib/rdmadev/rings/payload_copy.hpp"
#include "lib/rdmadev/rings/posting.hpp"

namespace rdmadev {

// What a request's scatter/gather list holds.
enum class Payload : uint8_t { elements, inline_data, atomic_result, none };

// It is `none` for all that a Sender's write() leaves to write_rare().
constexpr Payload payload_of(uint32_t qp_type, uint32_t opcode, uint32_t flags) {
  const RequestForm form = request_kind(qp_type, opcode).form;
  if (form == RequestForm::absent || form == RequestForm::key_change ||
      opcode >= RDMADEV_WR_MASKED_ATOMIC_CMP_AND_SWP) {
    return Payload::none;
  }
  if ((flags & RDMADEV_SEND_INLINE) != 0) {
    return may_be_inline(opcode) ? Payload::inline_data : Payload::none;
  }
  return form == RequestForm::atomic ? Payload::atomic_result : Payload::elements;
}

// The table of recipe_for(qp_type, opcode, flags), by kind_of().
template <auto recipe_for>
constexpr auto recipes_by_kind(uint32_t qp_type) {
  std::array<decltype(recipe_for(0, 0, 0)), request_kinds> table{};
  for (uint32_t opcode = 0; opcode < wr_opcode_limit; ++opcode) {
    for (uint32_t flags = 0; flags < send_flags_limit; ++flags) {
      table[kind_of(opcode, flags)] = recipe_for(qp_type, opcode, flags);
    }
  }
  return table;
}

// Copies pieces of inline data, each with `addr` and `length`, to lie after the `total` bytes that
// are there. It returns false if they exceed the limit.
inline bool gather(std::byte* to, size_t& total, size_t limit, const auto& pieces) {
  for (const auto& piece : pieces) {
    const size_t length = piece.length;
    if (length > limit - total) [[unlikely]] {
      return false;
    }
    copy_payload(to + total, reinterpret_cast<const std::byte*>(piece.addr), length);
    total += length;
  }
  return true;
}

// The remote address and atomic segments are the same on every ConnectX.
// This one takes what remote_memory() gives.
inline Vector8 remote_segment_of(Vector32 remote) {
  return pick_bytes<7, 6, 5, 4, 3, 2, 1, 0, 11, 10, 9, 8, 12, 13, 14, 15>(
      remote & Vector32{~0U, ~0U, ~0U, 0});
}

// The operands are compare_add and swap.
inline Vector8 atomic_segment_of(Vector64 operands, bool adds) {
  return pick_bytes<15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0>(
      adds ? Vector64{0, operands[0]} : operands);
}

}  // namespace rdmadev
