// Status blocks, in which the firmware says how far it has come in each ring. They are polled, and
// raise no interrupt.
#pragma once

#include "pmd/qedr/driver/board.hpp"
#include "pmd/qedr/driver/init_program.hpp"
#include "pmd/qedr/hw/status_block.hpp"

namespace rdmadev::qedr {

// One counter in a status block.
struct StatusIndex {
  uint16_t read() const { return __atomic_load_n(value, __ATOMIC_ACQUIRE); }
  // Before its ring is started again.
  void clear() const { __atomic_store_n(value, 0, __ATOMIC_RELAXED); }

  uint16_t block = 0;
  uint8_t index = 0;
  uint16_t* value = nullptr;
};

class StatusBlocks {
 public:
  explicit StatusBlocks(Registers& registers) : registers_(registers) {}

  Result<> allocate(const Board& board);
  void describe_engine(RuntimeValues& values) const;
  void describe_function(RuntimeValues& values) const;
  // Has the chip forget what it knew of the function's blocks.
  Result<> clean(bool starting);

  StatusIndex events() const { return at(0, 0); }
  StatusIndex light_l2_receives() const { return at(0, 1); }
  StatusIndex light_l2_sends() const { return at(0, 2); }
  StatusIndex ethernet_receives() const { return at(1, 0); }
  StatusIndex ethernet_sends() const { return at(1, 1); }
  StatusIndex notifications() const { return at(2, 3); }

 private:
  static constexpr size_t used = 3;
  static constexpr size_t spacing = 64;

  StatusIndex at(size_t own, uint8_t index) const {
    return {own_[own], index, reinterpret_cast<uint16_t*>(memory_.data() + own * spacing) + index};
  }
  Result<> await_bit(std::string_view what, uint32_t first, uint16_t block, bool set);
  Result<> set_cleanup(uint16_t block, bool set);

  Registers& registers_;
  uint32_t pf_ = 0;
  uint16_t opaque_function_ = 0;
  std::vector<std::pair<uint16_t, uint8_t>> owners_;  // of all physical functions' blocks
  std::vector<uint16_t> own_;
  DmaBuffer memory_;
};

}  // namespace rdmadev::qedr
