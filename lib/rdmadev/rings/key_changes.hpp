// The posted requests of one send queue that change a key, so that a failure can undo them.
#pragma once

#include <bit>
#include <vector>

#include "lib/rdmadev/objects.hpp"

namespace rdmadev {

// Requests are named by a counter that wraps at 16 bits.
class KeyChanges {
 public:
  void reserve(uint32_t requests) { ring_.resize(std::bit_ceil(requests)); }
  bool empty() const { return begun_ == ended_; }

  void note(PostedKey& key, uint32_t value, uint16_t request);
  // Ends the changes that lie before the tail. The last request before it may have failed.
  [[gnu::noinline]] void retire(uint16_t tail, uint16_t head, bool last_failed);

 private:
  struct Change {
    PostedKey* key;
    uint32_t value_before;
    uint16_t request;
    bool undone = false;
  };

  Change& at(uint16_t counter) { return ring_[counter & (ring_.size() - 1)]; }
  void undo_all();

  uint16_t begun_ = 0;
  uint16_t ended_ = 0;
  std::vector<Change> ring_;
};

}  // namespace rdmadev
