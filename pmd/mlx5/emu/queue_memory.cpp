#include "pmd/mlx5/emu/queue_memory.hpp"

#include "lib/base/bits.hpp"

namespace rdmadev::mlx5::emu {

using hw::CommandStatus;

Outcome<QueueMemory> QueueMemory::create(PciHost& host, QueueShape shape,
                                         std::span<const std::byte> page_list) {
  if (log2_floor(dma_page_size) + shape.log_page_size >= 64) {
    return refuse(CommandStatus::bad_parameter, "log_page_size {} exceeds the address space",
                  shape.log_page_size);
  }
  QueueMemory memory;
  memory.host_ = &host;
  memory.size_ = shape.size;
  memory.page_shift_ = log2_floor(dma_page_size) + shape.log_page_size;
  const uint64_t page_size = uint64_t{1} << memory.page_shift_;
  memory.start_ = page_size / 64 * shape.page_offset;

  const uint64_t count = shape.size == 0 ? 0 : divide_up(memory.start_ + shape.size, page_size);
  if (page_list.size() / sizeof(Be64) < count) {
    return refuse(CommandStatus::bad_input_length, "the queue spans {} pages, but {} are listed",
                  count, page_list.size() / sizeof(Be64));
  }
  for (uint64_t i = 0; i < count; ++i) {
    const uint64_t address = load<Be64>(&page_list[i * sizeof(Be64)]);
    if (address % page_size != 0) {
      return refuse(CommandStatus::bad_parameter,
                    "page {} of the queue, at {:#x}, is not aligned to its size of {}", i, address,
                    page_size);
    }
    memory.pages_.push_back(Iova{address});
  }
  return memory;
}

bool QueueMemory::find_piece(uint64_t offset) {
  const uint64_t page_size = uint64_t{1} << page_shift_;
  const uint64_t in_page = (start_ + offset) % page_size;
  const Iova iova = pages_[(start_ + offset) >> page_shift_] + in_page;
  const auto in_window = [&] { return to_underlying(iova) - to_underlying(window_.start); };
  if (in_window() >= window_.length || piece_.epoch != host_->dma_epoch()) {
    window_ = host_->translate(iova);
  }
  piece_ = {.epoch = host_->dma_epoch()};
  if (window_.length == 0) {
    return false;
  }
  const uint64_t before = std::min({offset, in_page, in_window()});
  piece_.offset = offset - before;
  piece_.length = before + std::min(page_size - in_page, window_.length - in_window());
  piece_.memory = window_.memory + (in_window() - before);
  piece_.writable = window_.writable;
  return true;
}

}  // namespace rdmadev::mlx5::emu
