#include "pmd/mlx5/emu/verbs/receive_queue.hpp"

#include "pmd/mlx5/emu/verbs/wqe_reader.hpp"
#include "pmd/mlx5/hw/mkey.hpp"

namespace rdmadev::mlx5::emu {

generic::Take ReceiveQueue::take(generic::ReceiveWqe& wqe) {
  const bool linked = shape_.type == hw::WqType::linked_list;
  const uint32_t mask = (1U << shape_.log_size) - 1;
  const uint16_t index = linked ? head_ : taken_;
  ++taken_;
  wqe.cookie = index;
  wqe.segments.count = 0;

  uint64_t offset = uint64_t{index & mask} << shape_.log_stride;
  const uint64_t end = offset + (uint64_t{1} << shape_.log_stride);
  if (linked) {
    const std::byte* link = memory_.readable(offset);
    if (link == nullptr) {
      return generic::Take::malformed;
    }
    head_ = load<hw::SrqNextSegment>(link).next_wqe_index & mask;
    offset += sizeof(hw::SrqNextSegment);
  }
  for (const std::byte* bytes = nullptr; offset < end; offset += sizeof(hw::DataSegment)) {
    const bool is_in_same_block = bytes != nullptr && offset % hw::wqe_block_size != 0;
    bytes = is_in_same_block ? bytes + sizeof(hw::DataSegment) : memory_.readable(offset);
    if (bytes == nullptr) {
      return generic::Take::malformed;
    }
    const auto data = load<hw::DataSegment>(bytes);
    if (data.lkey == hw::invalid_lkey) {
      break;
    }
    wqe.segments.items[wqe.segments.count++] = segment_of(data);
  }
  return generic::Take::taken;
}

}  // namespace rdmadev::mlx5::emu
