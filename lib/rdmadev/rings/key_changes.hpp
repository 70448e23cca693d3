// The posted requests of one send queue that change a key, so that a failure can undo them.
#pragma once

#include <bit>
#include <utility>
#include <vector>

#include "lib/rdmadev/objects.hpp"

namespace rdmadev {

// Requests are named by a counter that wraps at 16 bits.
class KeyChanges {
 public:
  void reserve(uint32_t requests) {
    ring_.resize(std::bit_ceil(requests));
    mask_ = ring_.size() - 1;
  }
  bool empty() const { return begun_ == ended_; }

  void note(PostedKey& key, uint32_t value, uint16_t request) {
    at(begun_++) = {&key, std::exchange(key.value, value), request};
    ++key.in_flight;
  }

  // Ends the changes that lie before the tail.
  void retire_successes(uint16_t tail, uint16_t head) {
    while (!empty() && is_done(at(ended_), tail, head)) [[unlikely]] {
      --at(ended_++).key->in_flight;
    }
  }
  // The same, where the last request before the tail may have failed.
  [[gnu::noinline]] void retire(uint16_t tail, uint16_t head, bool last_failed);

 private:
  struct Change {
    PostedKey* key;
    uint32_t value_before;
    uint16_t request;
    bool undone = false;
  };

  static bool is_done(const Change& change, uint16_t tail, uint16_t head) {
    return static_cast<uint16_t>(head - change.request) > static_cast<uint16_t>(head - tail);
  }
  Change& at(uint16_t counter) { return ring_[counter & mask_]; }
  void undo_all();

  uint16_t begun_ = 0;
  uint16_t ended_ = 0;
  uint32_t mask_ = 0;
  std::vector<Change> ring_;
};

}  // namespace rdmadev
