// Resizing a ConnectX's CQ, as in Linux's mlx4_ib_resize_cq() and mlx5_ib_resize_cq().
#pragma once

#include "lib/rdmadev/rings/polled_queue.hpp"

namespace rdmadev {

// `cq` is a PolledQueue that has this as a friend. `switch_ring(size)` has the firmware go on in a
// new ring, and returns that ring and its memory. `is_marker` knows the old ring's last entry.
template <class Cq, class SwitchRing, class IsMarker>
Result<> resize_cq(Cq& cq, uint32_t entries, const SwitchRing& switch_ring,
                   const IsMarker& is_marker) {
  RDMADEV_TRY(check_waiting_fit(cq.waiting(), entries));
  const uint32_t size = ring_size_for(entries);
  if (size == cq.ring_.size()) {
    return {};
  }
  auto [ring, memory] = RDMADEV_TRY(switch_ring(size));
  if (Result<> moved = move_waiting(cq.ring_, ring, cq.consumed_, is_marker); !moved) {
    cq.device.fail(moved.error());
    return moved;
  }
  cq.ring_ = ring;
  cq.memory_ = std::move(memory);
  cq.read_from(cq.consumed_ + 1);
  cq.publish_consumed();
  return {};
}

}  // namespace rdmadev
