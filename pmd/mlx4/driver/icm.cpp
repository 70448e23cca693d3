#include "pmd/mlx4/driver/icm.hpp"

#include "pmd/mlx4/hw/icm.hpp"

namespace rdmadev::mlx4 {

// As in Linux's mlx4_map_cmd(), each piece is a power of two, and aligned to its size.
Result<> lend_memory(Firmware& firmware, hw::Opcode opcode, const DmaBuffer& memory,
                     uint64_t address) {
  using hw::MapEntry;
  Command command{opcode};
  uint64_t done = 0;
  for (const DmaRun& run : memory.runs()) {
    for (uint64_t iova = to_underlying(run.iova), end = iova + run.length; iova != end;) {
      const uint64_t size = std::min(std::bit_floor(end - iova),
                                     uint64_t{1} << std::min(std::countr_zero(iova | done), 31));
      Record<MapEntry> entry;
      entry.view()
          .set(MapEntry::virt, opcode == hw::Opcode::map_icm ? address + done : 0)
          .set(MapEntry::iova_h, iova >> 32)
          .set(MapEntry::iova_l, iova >> hw::icm_page_shift)
          .set(MapEntry::log_size, log2_floor(size) - hw::icm_page_shift);
      std::ranges::copy(entry.view().bytes(), std::back_inserter(command.input));
      iova += size;
      done += size;
      if (++command.modifier == hw::max_map_entries || done == memory.size()) {
        RDMADEV_TRY(firmware.execute(std::exchange(command, {opcode})));
      }
    }
  }
  return {};
}

Result<> Icm::provide(const IcmTable& table, uint64_t first, uint64_t count) {
  // So a chunk takes one command, and is mapped whole or not at all.
  static_assert(chunk_size / hw::icm_page_size <= hw::max_map_entries);
  for (uint64_t start = align_down(table.address(first), chunk_size);
       start < table.address(first + count); start += chunk_size) {
    if (!chunks_.contains(start)) {
      DmaBuffer chunk = RDMADEV_TRY(memory_.allocate(chunk_size, "the card's tables"));
      RDMADEV_TRY(lend_memory(firmware_, hw::Opcode::map_icm, chunk, start));
      chunks_[start] = std::move(chunk);
    }
  }
  return {};
}

std::span<std::byte> Icm::from(uint64_t address) const {
  return std::span{chunks_.at(align_down(address, chunk_size)).data(), chunk_size}.subspan(
      address % chunk_size);
}

Result<> Icm::unmap_all() {
  for (; !chunks_.empty(); chunks_.erase(chunks_.begin())) {
    RDMADEV_TRY(firmware_.execute({.opcode = hw::Opcode::unmap_icm,
                                   .modifier = chunk_size / hw::icm_page_size,
                                   .parameter = chunks_.begin()->first,
                                   .releases = true}));
  }
  return {};
}

}  // namespace rdmadev::mlx4
