// The 256 bytes of configuration space of a conventional PCI function.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "lib/emu/pci_model.hpp"

namespace rdmadev::emu::qemu {

struct BarLocation {
  unsigned bar;
  uint64_t offset;
};

// It holds a type 0 header with 32-bit memory BARs, MSI-X, Advanced Features (which is how a
// conventional function offers a function-level reset) and the model's vendor-specific capability.
class ConfigSpace {
 public:
  explicit ConfigSpace(PciModel& model);

  // An access that is not of 1, 2 or 4 bytes inside one word reads all ones and writes nothing.
  uint32_t read(uint32_t offset, unsigned size);
  void write(uint32_t offset, uint32_t value, unsigned size);

  // Back to the power-on values.
  void reset();

  bool reset_requested() const;
  bool bus_master() const;
  bool msix_enabled() const;
  bool msix_masked() const;

  // The BAR that claims the whole access, if memory decoding is on.
  std::optional<BarLocation> decode(uint64_t address, unsigned size) const;

 private:
  struct Word {
    uint32_t value;
    uint32_t writable;
  };

  Word& word(uint32_t offset) { return words_[offset / 4]; }
  const Word& word(uint32_t offset) const { return words_[offset / 4]; }
  bool belongs_to_model(uint32_t offset) const;

  PciModel& model_;
  PciDescription description_;
  std::array<Word, 64> words_;
};

}  // namespace rdmadev::emu::qemu
