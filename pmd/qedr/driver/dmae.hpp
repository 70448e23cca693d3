// The chip's DMA unit, DMAE, which copies host memory to registers. Only it may write wide ones.
#pragma once

#include "pmd/qedr/driver/registers.hpp"

namespace rdmadev::qedr {

class Dmae {
 public:
  explicit Dmae(Registers& registers) : registers_(registers) {}

  Result<> open(uint32_t pf, uint32_t port);
  Result<> write(uint32_t address, std::span<const uint32_t> words);
  Result<> write(uint32_t address, uint64_t value) {
    return write(address, std::bit_cast<std::array<uint32_t, 2>>(value));
  }
  // Shows that the card can read and write host memory.
  Result<> test();

 private:
  Result<> copy(hw::DmaeDestination kind, uint64_t destination, uint32_t words);

  Registers& registers_;
  uint32_t pf_ = 0;
  uint32_t port_ = 0;
  DmaBuffer source_;
  DmaBuffer completion_;
};

}  // namespace rdmadev::qedr
