#include "pmd/mlx5/emu/queue_memory.hpp"

#include <algorithm>

#include "lib/base/bits.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using hw::CommandStatus;

// As much of the range as one window holds.
std::span<std::byte> reach(PciHost& host, Iova iova, size_t length, bool write) {
  const rdmadev::emu::DmaWindow window = host.translate(iova);
  if (window.length == 0 || (write && !window.writable)) {
    return {};
  }
  const uint64_t within = to_underlying(iova) - to_underlying(window.start);
  return {window.memory + within, std::min<uint64_t>(length, window.length - within)};
}

}  // namespace

bool dma_read(PciHost& host, Iova from, std::span<std::byte> to) {
  for (size_t done = 0; done < to.size();) {
    const auto part = reach(host, from + done, to.size() - done, false);
    if (part.empty()) {
      return false;
    }
    std::memcpy(&to[done], part.data(), part.size());
    done += part.size();
  }
  return true;
}

bool dma_write(PciHost& host, Iova to, std::span<const std::byte> from) {
  for (size_t done = 0; done < from.size();) {
    const auto part = reach(host, to + done, from.size() - done, true);
    if (part.empty()) {
      return false;
    }
    std::memcpy(part.data(), &from[done], part.size());
    done += part.size();
  }
  return true;
}

Outcome<QueueMemory> QueueMemory::create(PciHost& host, QueueShape shape,
                                         std::span<const std::byte> page_list) {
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

}  // namespace rdmadev::mlx5::emu
