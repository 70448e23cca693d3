// The transport's view of a card family's memory keys. The transport makes every protection check.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "lib/emu/dma.hpp"

namespace rdmadev::emu {

using Rights = uint8_t;
namespace rights {
inline constexpr Rights local_read = 1;
inline constexpr Rights local_write = 2;
inline constexpr Rights remote_read = 4;
inline constexpr Rights remote_write = 8;
inline constexpr Rights remote_atomic = 16;
}  // namespace rights

inline constexpr uint32_t any_pd = ~uint32_t{0};
inline constexpr uint32_t any_qp = 0xffffff;

// A valid region or window. A family derives its own record from this.
struct MemoryKey {
  uint64_t start = 0;    // the address of its first byte: 0 if zero-based
  uint64_t length = 0;   // ~0 for all memory
  uint32_t pd = 0;       // any_pd for a reserved key, which only a privileged QP may use
  uint32_t qp = any_qp;  // a type 2 window serves one QP
  Rights rights = 0;
  bool remote_invalidate = false;  // a peer's SEND may invalidate it
};

class MemoryKeys {
 public:
  virtual ~MemoryKeys() = default;

  // Null unless the key, in all its 32 bits, is valid now. The transport keeps the pointer no
  // longer than its work on one packet, and what it has learnt no longer than a step.
  virtual const MemoryKey* find(uint32_t key) = 0;

  // The first part of a range that was checked to lie inside the key, as far as it is consecutive
  // here. The offset counts from the key's start, and the length is not 0. Empty on any failure.
  virtual std::span<std::byte> map(const MemoryKey& key, uint64_t offset, uint64_t length,
                                   DmaDirection direction) = 0;

  // A peer's SEND invalidates a key, which has passed the checks.
  virtual void invalidate(uint32_t key) = 0;

  // Where the transport counts each access to payload, if the card counts its DMA.
  BusCounts* payload_counts = nullptr;
};

}  // namespace rdmadev::emu
