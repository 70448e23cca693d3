// The frames that one member has sent to all. Its writer waits for nobody, so a reader that falls a
// whole log behind loses them. It spares members that only share ARP a ring for each pair.
#pragma once

#include <cstring>

#include "lib/emu/link/frame_ring.hpp"

namespace rdmadev::emu::fabric {

// Positions count bytes from the fabric's start. `end` is that of the last whole frame.
class alignas(4096) BroadcastLog {
 public:
  std::byte* claim(const std::atomic<uint64_t>& end) {
    // A reader that sees any of the new frame must also see the `end` that allowed its place.
    std::atomic_thread_fence(std::memory_order_release);
    return record_at(end) + sizeof(uint64_t);
  }

  void commit(std::atomic<uint64_t>& end, size_t size) {
    store<uint64_t>(record_at(end), size);
    end += frame_record_size(size);
  }

  // Copies the frame at the reader's position, and moves that on. It gives none at the end.
  Frame read(const std::atomic<uint64_t>& end, uint64_t& position,
             std::span<std::byte, max_frame_size> copy) {
    if (position == end) {
      return {};
    }
    const size_t size = std::min(load<uint64_t>(record_at(position)), max_frame_size);
    std::memcpy(copy.data(), record_at(position) + sizeof(uint64_t), size);
    std::atomic_thread_fence(std::memory_order_acquire);
    if (const uint64_t now = end; now + largest_frame_record - position > capacity) {
      position = now;
      return {};
    }
    position += frame_record_size(size);
    return copy.first(size);
  }

 private:
  static constexpr size_t capacity = 64 << 10;

  std::byte* record_at(uint64_t position) { return &bytes_[position % capacity]; }

  std::array<std::byte, capacity + largest_frame_record> bytes_;
};

}  // namespace rdmadev::emu::fabric
