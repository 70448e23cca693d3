// The memory behind a link that needs no kernel.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "lib/base/bits.hpp"
#include "lib/base/endian.hpp"
#include "lib/emu/link/link.hpp"
#include "lib/emu/link/prefetch.hpp"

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
  // A lap is one pass over the ring. The producer may wrap early, and leave the rest untouched.
  static constexpr size_t longest_lap = capacity;
  static constexpr size_t longest_prefetch = 2048;
  static constexpr size_t bytes_used_with(size_t lap) {
    return sizeof(FrameRingOf) - capacity + lap;
  }

  std::byte* claim() { return room_at(written_); }

  std::byte* claim_ahead(size_t claimed, size_t size, size_t lap = capacity) {
    ahead_ = claimed == 1 ? written_ : ahead_;
    ahead_ += stride_at(ahead_, size, lap);
    return room_at(ahead_);
  }

  // After claim(). A bundle runs on past the end of a lap no further than a frame can.
  size_t bundle_room(size_t lap = capacity) {
    const size_t to_end = lap + largest_frame_record - written_ % capacity;
    const size_t wanted = std::min(to_end, frame_record_size(wire::max_bundle_size));
    return std::min(wanted, free_from(written_, wanted)) - sizeof(Header);
  }

  void commit(size_t size, size_t lap = capacity) { append(size, false, lap); }

  // The consumer may start on a long one at once.
  void commit_bundle(size_t size, size_t lap = capacity) {
    append(size, true, lap);
    if (size >= wire::max_payload) {
      publish();
    }
  }

  void publish() { published_.store(written_, std::memory_order_release); }

  // Unlike publish(), this takes no cache line from a consumer that polls. The consumer finds the
  // frames only after look_for_quiet_input().
  void publish_quietly() { quietly_published_.store(written_, std::memory_order_release); }
  void look_for_quiet_input() { quiet_end_ = quietly_published_.load(std::memory_order_acquire); }

  void prefetch_room(size_t size) { prefetch_to_write(record_at(written_), size); }

  // Gives the producer back the room of the frames that were last received.
  void release() {
    if (released_.load(std::memory_order_relaxed) != read_) {
      released_.store(read_, std::memory_order_release);
    }
  }

  // Returns at most a burst of packets, counting those inside bundles.
  std::span<const Frame> receive() {
    release();
    const uint64_t end = input_end();
    if (end == read_) {
      return {};
    }
    // The producer is never this far ahead, so a stray write has damaged an index or a stride.
    if (end - read_ > 2 * capacity) [[unlikely]] {
      read_ = end;
      return {};
    }
    prefetch_to_read(record_at(read_), std::min<uint64_t>(end - read_, longest_prefetch));
    size_t count = 0;
    for (size_t packets = 0; read_ != end && packets < link_burst; ++count) {
      const std::byte* record = record_at(read_);
      const auto header = load<Header>(record);
      const size_t room = std::to_address(bytes_.end()) - record - sizeof header;
      const size_t size = std::min<size_t>(header.size, header.is_bundle ? room : max_frame_size);
      frames_[count] = Frame{{record + sizeof header, size}, header.is_bundle != 0};
      packets += std::max<size_t>(frames_[count].wire_packets(), 1);
      read_ += std::max<size_t>(header.stride, frame_record_size(0));
    }
    return {frames_.data(), count};
  }

  void discard() { read_ = input_end(); }
  bool has_input() const { return read_ != input_end(); }

 private:
  struct Header {
    uint32_t size : 31;
    uint32_t is_bundle : 1;
    uint32_t stride;  // to the next record
  };

  uint64_t input_end() const {
    return std::max(published_.load(std::memory_order_acquire), quiet_end_);
  }
  std::byte* record_at(uint64_t position) { return &bytes_[position % capacity]; }

  // It reads the consumer's cache line only when what it saw there last is not enough.
  size_t free_from(uint64_t position, size_t wanted) {
    if (position + wanted - released_seen_ > capacity) {
      released_seen_ = released_.load(std::memory_order_acquire);
    }
    return capacity - std::min<uint64_t>(position - released_seen_, capacity);
  }

  void append(size_t size, bool is_bundle, size_t lap) {
    const size_t stride = stride_at(written_, size, lap);
    store(record_at(written_),
          Header{static_cast<uint32_t>(size), is_bundle, static_cast<uint32_t>(stride)});
    written_ += stride;
  }

  std::byte* room_at(uint64_t position) {
    if (free_from(position, largest_frame_record) < largest_frame_record) {
      return nullptr;
    }
    return record_at(position) + sizeof(Header);
  }

  static size_t stride_at(uint64_t position, size_t size, size_t lap) {
    const size_t offset = position % capacity;
    const size_t stride = frame_record_size(size);
    return lap != capacity && offset + stride >= lap ? capacity - offset : stride;
  }

  // Two lines apart, since some processors fetch lines in pairs.
  alignas(64) uint64_t written_ = 0;
  uint64_t ahead_ = 0;  // of the last frame that was claimed ahead
  uint64_t released_seen_ = 0;
  std::atomic<uint64_t> quietly_published_ = 0;
  alignas(128) std::atomic<uint64_t> published_ = 0;
  alignas(128) std::atomic<uint64_t> released_ = 0;
  alignas(128) uint64_t read_ = 0;
  uint64_t quiet_end_ = 0;
  std::array<Frame, link_burst> frames_;
  alignas(64) std::array<std::byte, capacity + largest_frame_record> bytes_;
};

// Small enough to stay in the cache of one core that drives both ends.
using FrameRing = FrameRingOf<256 << 10>;

}  // namespace rdmadev::emu
