// The list of data that ends a send WQE.
#pragma once

#include "lib/base/bits.hpp"
#include "lib/emu/card/wqe_reader.hpp"
#include "pmd/mlx4/hw/wqe.hpp"

namespace rdmadev::mlx4::emu {

// Visits the inline and pointer segments that end a WQE, and gives the fault of a malformed list.
template <class Inline, class Pointer>
const char* each_payload_part(rdmadev::emu::WqeReader& reader, const Inline& visit_inline,
                              const Pointer& visit_pointer, size_t wqe_size) {
  while (reader.left() != 0) {
    const std::byte* const start = reader.position();
    const size_t in_block = (wqe_size - reader.left()) % hw::wqe_block_size;
    const uint32_t count = load<Be32>(start);
    if ((count & hw::inline_segment_flag) == 0) [[likely]] {
      visit_pointer(reader.take<hw::DataSegment>());
      continue;
    }
    const size_t size = sizeof(hw::InlineSegment) + (count & ~hw::inline_segment_flag);
    if (in_block + size > hw::wqe_block_size || size > reader.left()) [[unlikely]] {
      return "an inline segment crosses 64 bytes or the WQE's end, or a block is still stamped";
    }
    reader.skip(align_up(size, hw::wqe_unit_size));
    visit_inline(std::span{start, size}.subspan(sizeof(hw::InlineSegment)));
  }
  return nullptr;
}

}  // namespace rdmadev::mlx4::emu
