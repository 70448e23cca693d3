// What crosses the PCI Express link for a card's work queues. docs/bus.md has the method.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "lib/base/bits.hpp"

namespace rdmadev::emu {

enum class Transaction : uint8_t { mmio_write, dma_read, dma_write };

// Any engine's thread may add to it.
struct BusCounts {
  struct Tally {
    std::atomic<uint64_t> transactions = 0;
    std::atomic<uint64_t> bytes = 0;
  };

  [[gnu::cold, gnu::noinline]] void add(Transaction kind, uint64_t bytes) {
    ++tallies[to_underlying(kind)].transactions;
    tallies[to_underlying(kind)].bytes += bytes;
    has_changed = true;
  }

  std::array<Tally, 3> tallies;
  std::atomic<bool> has_changed = false;
  uint64_t commands = 0;
};

}  // namespace rdmadev::emu
