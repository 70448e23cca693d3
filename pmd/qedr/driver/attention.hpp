// The chip writes a bit to host memory when the management firmware has a message. So polling for
// one costs no read across the bus.
#pragma once

#include "pmd/qedr/driver/registers.hpp"
#include "pmd/qedr/hw/status_block.hpp"

namespace rdmadev::qedr {

class Attention {
 public:
  explicit Attention(Registers& registers) : registers_(registers) {}

  Result<> open(uint32_t pf);
  void close();

  // Any thread may call it.
  bool has_changed() const { return open_ && index() != seen_.load(std::memory_order_relaxed); }
  // Does the driver's next part of the handshake, and says whether there are messages to take.
  bool acknowledge();

 private:
  const hw::AttentionBlock& block() const {
    return *reinterpret_cast<const hw::AttentionBlock*>(memory_.data());
  }
  uint16_t index() const { return __atomic_load_n(&block().sb_index, __ATOMIC_ACQUIRE); }
  void command(uint32_t address, uint32_t value) const;

  Registers& registers_;
  DmaBuffer memory_;
  uint32_t pf_ = 0;
  bool open_ = false;
  bool asserted_ = false;
  std::atomic<uint16_t> seen_ = 0;
};

}  // namespace rdmadev::qedr
