// Stands between the transport and a family's keys, and counts each access to payload as a DMA.
#pragma once

#include "lib/emu/memory_keys.hpp"

namespace rdmadev::emu {

class CountedKeys final : public MemoryKeys {
 public:
  CountedKeys(MemoryKeys& keys, const Dma& dma) : keys_(keys), dma_(dma) {}

  // For the transport: the family's own keys, unless the card is counting.
  MemoryKeys& if_counting() { return dma_.is_counted() ? *this : keys_; }

  const MemoryKey* find(uint32_t key) override { return keys_.find(key); }
  void invalidate(uint32_t key) override { keys_.invalidate(key); }

  std::span<std::byte> map(const MemoryKey& key, uint64_t offset, uint64_t length,
                           DmaDirection direction) override {
    const auto part = keys_.map(key, offset, length, direction);
    if (!part.empty()) {
      dma_.count(direction == DmaDirection::read ? Transaction::dma_read : Transaction::dma_write,
                 part.size());
    }
    return part;
  }

  std::span<std::byte> map_ahead(const MemoryKey& /*key*/, uint64_t /*offset*/, uint64_t /*length*/,
                                 DmaDirection /*direction*/) override {
    return {};
  }

 private:
  MemoryKeys& keys_;
  const Dma& dma_;
};

}  // namespace rdmadev::emu
