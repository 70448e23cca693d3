#include "lib/emu/qemu/msix_table.hpp"

#include <linux/pci_regs.h>

#include <algorithm>

#include "lib/base/bits.hpp"

namespace rdmadev::emu::qemu {
namespace {

enum EntryWord : uint8_t { address_low, address_high, data, control, words_per_entry };

// Unsigned wrap-around puts an offset before the start far past the end.
constexpr uint64_t word_index(uint64_t offset, uint64_t start) { return (offset - start) / 4; }

}  // namespace

MsixTable::MsixTable(const PciDescription& description)
    : bar_(description.msix_bar),
      table_offset_(description.msix_table_offset),
      pending_offset_(description.msix_pending_offset),
      table_(description.msix_vectors * words_per_entry),
      pending_(divide_up(description.msix_vectors, 64) * 2) {
  reset();
}

void MsixTable::reset() {
  for (size_t i = 0; i < table_.size(); ++i) {
    table_[i] = i % words_per_entry == control ? PCI_MSIX_ENTRY_CTRL_MASKBIT : 0;
  }
  std::ranges::fill(pending_, 0);
}

bool MsixTable::holds(BarLocation location) const {
  return location.bar == bar_ && (word_index(location.offset, table_offset_) < table_.size() ||
                                  word_index(location.offset, pending_offset_) < pending_.size());
}

uint32_t MsixTable::read_word(uint64_t offset) const {
  if (const uint64_t index = word_index(offset, table_offset_); index < table_.size()) {
    return table_[index];
  }
  const uint64_t index = word_index(offset, pending_offset_);
  return index < pending_.size() ? pending_[index] : 0;
}

uint64_t MsixTable::read(uint64_t offset, unsigned size) const {
  return read_word(offset) | (size == 8 ? uint64_t{read_word(offset + 4)} << 32 : 0);
}

void MsixTable::write(uint64_t offset, uint64_t value, unsigned size) {
  const uint64_t first = word_index(offset, table_offset_);
  for (uint64_t i = 0; i < size / 4 && first + i < table_.size(); ++i) {
    table_[first + i] = value >> (32 * i);
  }
}

void MsixTable::raise(unsigned vector) {
  if (vector < table_.size() / words_per_entry) {
    pending_[vector / 32] |= 1U << vector % 32;
  }
}

std::vector<MsiMessage> MsixTable::take_messages() {
  std::vector<MsiMessage> messages;
  for (size_t group = 0; group < pending_.size(); ++group) {
    for (uint32_t bits = pending_[group]; bits != 0; bits &= bits - 1) {
      const unsigned bit = std::countr_zero(bits);
      const uint32_t* entry = &table_[(group * 32 + bit) * words_per_entry];
      if ((entry[control] & PCI_MSIX_ENTRY_CTRL_MASKBIT) == 0) {
        messages.push_back({entry[address_low] | uint64_t{entry[address_high]} << 32, entry[data]});
        pending_[group] &= ~(1U << bit);
      }
    }
  }
  return messages;
}

}  // namespace rdmadev::emu::qemu
