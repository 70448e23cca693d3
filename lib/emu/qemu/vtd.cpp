#include "lib/emu/qemu/vtd.hpp"

#include <algorithm>

#include "lib/base/bits.hpp"

namespace rdmadev::emu::qemu {
namespace {

constexpr uint64_t translation_enabled = 1U << 31;
constexpr uint64_t scalable_mode = 3U << 10;

constexpr uint64_t present = 1;
constexpr uint64_t context_type = 3 << 2;
constexpr uint64_t pass_through = 2 << 2;

constexpr uint64_t may_read = 1;
constexpr uint64_t may_write = 2;
constexpr uint64_t large_page = 1 << 7;
constexpr unsigned bits_per_level = 9;

constexpr uint64_t target_of(uint64_t entry) { return entry & 0x000f'ffff'ffff'f000; }
constexpr unsigned page_shift(unsigned level) { return 12 + bits_per_level * level; }

// A large page may reach over a hole in RAM, so this takes only the part around the address.
DmaWindow window_of_page(const GuestMemory& memory, uint64_t iova, uint64_t entry, unsigned level,
                         bool writable) {
  const uint64_t size = uint64_t{1} << page_shift(level);
  const uint64_t page = align_down(target_of(entry), size);
  const DmaWindow ram = memory.region_at(page + iova % size);
  if (ram.length == 0) {
    return {};
  }
  const uint64_t ram_start = to_underlying(ram.start);
  const uint64_t start = std::max(page, ram_start);
  const uint64_t end = std::min(page + size, ram_start + ram.length);
  return {Iova{align_down(iova, size) + (start - page)}, end - start,
          ram.memory + (start - ram_start), writable};
}

DmaWindow walk(const GuestMemory& memory, uint64_t table, unsigned levels, uint64_t iova) {
  if (levels < 3 || levels > 5 || iova >> page_shift(levels) != 0) {
    return {};
  }
  uint64_t rights = may_read | may_write;
  for (unsigned level = levels - 1;; --level) {
    const uint64_t index = (iova >> page_shift(level)) % (1 << bits_per_level);
    const uint64_t entry = memory.read64(table + index * 8);
    rights &= entry;
    if (rights == 0) {
      return {};
    }
    if (level == 0 || (entry & large_page) != 0) {
      return window_of_page(memory, iova, entry, level, (rights & may_write) != 0);
    }
    table = target_of(entry);
  }
}

}  // namespace

DmaWindow vtd_translate(const GuestMemory& memory, VtdRegisters registers, uint16_t requester,
                        Iova iova) {
  const uint64_t address = to_underlying(iova);
  if ((registers.status & translation_enabled) == 0) {
    return memory.region_at(address);
  }
  const uint64_t root = memory.read64(target_of(registers.root_table) + (requester >> 8) * 16);
  if ((registers.root_table & scalable_mode) != 0 || (root & present) == 0) {
    return {};
  }
  const uint64_t context_address = target_of(root) + (requester & 0xff) * 16;
  const uint64_t context = memory.read64(context_address);
  if ((context & present) == 0) {
    return {};
  }
  if ((context & context_type) == pass_through) {
    return memory.region_at(address);
  }
  const unsigned levels = (memory.read64(context_address + 8) & 7) + 2;
  return walk(memory, target_of(context), levels, address);
}

}  // namespace rdmadev::emu::qemu
