// The memory behind a link that needs no kernel.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "lib/base/bits.hpp"
#include "lib/base/endian.hpp"
#include "lib/emu/link/link.hpp"

namespace rdmadev::emu {

// A record is a frame behind a word that gives its size.
inline constexpr size_t largest_frame_record = max_frame_size + 64;
inline size_t frame_record_size(size_t frame_size) {
  return align_up(sizeof(uint64_t) + frame_size, 64);
}

// Frames from one producer to one consumer. A frame that starts near the end runs on into spare
// room, so that none is ever split.
template <size_t capacity>
class FrameRingOf {
 public:
  // The producer may go back to the start after a shorter lap, and leave the rest untouched.
  static constexpr size_t longest_lap = capacity;
  static constexpr size_t bytes_used_with(size_t lap) {
    return sizeof(FrameRingOf) - capacity + lap;
  }

  std::byte* claim() { return room_at(written_); }

  std::byte* claim_ahead(size_t claimed, size_t size, size_t lap = capacity) {
    ahead_ = claimed == 1 ? written_ : ahead_;
    ahead_ += stride_at(ahead_, size, lap);
    return room_at(ahead_);
  }

  void commit(size_t size, size_t lap = capacity) {
    const size_t stride = stride_at(written_, size, lap);
    store(record_at(written_), Header{static_cast<uint32_t>(size), static_cast<uint32_t>(stride)});
    written_ += stride;
  }

  void publish() { published_.store(written_, std::memory_order_release); }

  // Gives the producer back the room of the frames that were last received.
  void release() {
    if (released_.load(std::memory_order_relaxed) != read_) {
      released_.store(read_, std::memory_order_release);
    }
  }

  std::span<const Frame> receive() {
    release();
    const uint64_t end = published_.load(std::memory_order_acquire);
    size_t count = 0;
    for (; read_ != end && count < frames_.size(); ++count) {
      const std::byte* record = record_at(read_);
      const auto header = load<Header>(record);
      frames_[count] = {record + sizeof header, std::min<size_t>(header.size, max_frame_size)};
      read_ += header.stride;
    }
    return {frames_.data(), count};
  }

  void discard() { read_ = published_.load(std::memory_order_acquire); }
  bool has_input() const { return read_ != published_.load(std::memory_order_acquire); }

 private:
  struct Header {
    uint32_t size;
    uint32_t stride;  // to the next record
  };

  std::byte* record_at(uint64_t position) { return &bytes_[position % capacity]; }

  std::byte* room_at(uint64_t position) {
    if (position + largest_frame_record - released_.load(std::memory_order_acquire) > capacity) {
      return nullptr;
    }
    return record_at(position) + sizeof(Header);
  }

  static size_t stride_at(uint64_t position, size_t size, size_t lap) {
    const size_t offset = position % capacity;
    const size_t stride = frame_record_size(size);
    return lap != capacity && offset + stride >= lap ? capacity - offset : stride;
  }

  alignas(64) uint64_t written_ = 0;
  uint64_t ahead_ = 0;  // of the last frame that was claimed ahead
  alignas(64) std::atomic<uint64_t> published_ = 0;
  alignas(64) std::atomic<uint64_t> released_ = 0;
  alignas(64) uint64_t read_ = 0;
  std::array<Frame, link_burst> frames_;
  alignas(64) std::array<std::byte, capacity + largest_frame_record> bytes_;
};

// Small enough to stay in the cache of one core that drives both ends.
using FrameRing = FrameRingOf<256 << 10>;

}  // namespace rdmadev::emu
