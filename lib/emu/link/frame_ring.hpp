// The memory behind a link that needs no kernel.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "lib/base/bits.hpp"
#include "lib/base/endian.hpp"
#include "lib/emu/link/link.hpp"

namespace rdmadev::emu {

// Frames, each behind its size, from one producer to one consumer. A frame that starts near the end
// runs on into spare room, so that none is ever split.
template <size_t capacity>
class FrameRingOf {
 public:
  std::byte* claim() {
    if (written_ + max_record - released_.load(std::memory_order_acquire) > capacity) {
      return nullptr;
    }
    return record_at(written_) + sizeof(uint64_t);
  }

  void commit(size_t size) {
    store<uint64_t>(record_at(written_), size);
    written_ += record_size(size);
  }

  void publish() { published_.store(written_, std::memory_order_release); }

  std::span<const Frame> receive() {
    if (released_.load(std::memory_order_relaxed) != read_) {
      released_.store(read_, std::memory_order_release);
    }
    const uint64_t end = published_.load(std::memory_order_acquire);
    size_t count = 0;
    for (; read_ != end && count < frames_.size(); ++count) {
      const std::byte* record = record_at(read_);
      frames_[count] = {record + sizeof(uint64_t),
                        std::min(load<uint64_t>(record), max_frame_size)};
      read_ += record_size(frames_[count].size());
    }
    return {frames_.data(), count};
  }

  // For a producer that takes the place of one that was killed.
  void drop_unpublished() { written_ = published_.load(std::memory_order_relaxed); }
  void discard() { read_ = published_.load(std::memory_order_acquire); }
  bool has_input() const { return read_ != published_.load(std::memory_order_acquire); }

 private:
  static constexpr size_t max_record = max_frame_size + 64;

  static size_t record_size(size_t frame_size) {
    return align_up(sizeof(uint64_t) + frame_size, 64);
  }
  std::byte* record_at(uint64_t position) { return &bytes_[position % capacity]; }

  alignas(64) uint64_t written_ = 0;
  alignas(64) std::atomic<uint64_t> published_ = 0;
  alignas(64) std::atomic<uint64_t> released_ = 0;
  alignas(64) uint64_t read_ = 0;
  std::array<Frame, link_burst> frames_;
  alignas(64) std::array<std::byte, capacity + max_record> bytes_;
};

// Small enough to stay in the cache of one core that drives both ends.
using FrameRing = FrameRingOf<256 << 10>;

}  // namespace rdmadev::emu
