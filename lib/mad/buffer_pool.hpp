// The buffers that hold one MAD or one segment each, so that no transfer needs contiguous memory.
#pragma once

#include <list>

#include "lib/base/reserve.hpp"
#include "lib/mad/counters.hpp"
#include "lib/rdmadev/mad_port.hpp"

namespace rdmadev::mad {

class BufferPool {
 public:
  BufferPool(MadChannel& channel, Counters& counters);
  BufferPool(const BufferPool&) = delete;
  // Destroy the channel first: the device may still write to these buffers.
  ~BufferPool();

  // It may fill only the first part, and then says how many. If no buffer is left, it waits while
  // the firmware registers more.
  Result<size_t> take(std::span<MadBuffer> buffers);
  // Gives true if take() would not wait. Otherwise more buffers are on their way: call it again.
  Result<bool> grow_without_waiting();
  bool is_growing() const { return !arriving_.empty(); }
  void give(std::byte* buffer);
  static MadBuffer describe(std::byte* buffer);

  // Takes buffers back over the next steps, once the channel has sent that many MADs.
  void retire(reserve::Deque<std::byte*> buffers, uint64_t sent);
  bool reclaim(uint64_t sent);
  // Whether any slab has filled up, or any transfer has been reclaimed, since the last call.
  bool was_busy() { return std::exchange(busy_, false); }
  // One step towards freeing a slab that nothing uses.
  void trim();

 private:
  struct Slab;

  static Slab& slab_of(const std::byte* buffer);
  Result<std::list<Slab>> allocate_slab() const;
  void add(std::list<Slab> fresh, uint32_t key);
  Result<> grow();

  MadChannel& channel_;
  Counters& counters_;
  uint32_t buffer_size_;
  uint64_t sent_ = 0;  // as reclaim() last heard
  bool busy_ = false;
  std::list<Slab> full_;
  std::list<Slab> available_;  // those that nothing uses come last
  // At most one each, which the firmware is registering or deregistering.
  std::list<Slab> arriving_;
  std::list<Slab> leaving_;
  reserve::Deque<std::pair<uint64_t, reserve::Deque<std::byte*>>> retired_;
};

// The buffers of one transfer, in order. Finding any of them takes constant time.
struct Segments {
  explicit Segments(BufferPool& owner) : pool(owner) {}
  Segments(const Segments&) = delete;
  ~Segments() {
    pool.retire(std::move(buffers), last_sent);
    if (account != nullptr) {
      *account -= charge;
    }
  }

  BufferPool& pool;
  reserve::Deque<std::byte*> buffers;  // null where a segment has yet to come
  uint64_t last_sent = 0;              // how many MADs the channel had taken with the last of these
  // The bytes that a received transfer counts against max_reassembly, and that running total.
  uint64_t charge = 0;
  uint64_t* account = nullptr;
};

}  // namespace rdmadev::mad
