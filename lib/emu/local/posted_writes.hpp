#pragma once

#include <rte_ring.h>

#include <mutex>

#include "lib/emu/pci_model.hpp"
#include "lib/emu/step_lock.hpp"

namespace rdmadev::emu {

// As on PCI Express, a write is posted: it waits in a ring, and a read does not pass it.
class PostedWrites {
 public:
  struct Write {
    uint64_t value;
    uint32_t offset;
    uint16_t bar;
    uint16_t size;
  };

  PostedWrites() { rte_ring_init(&ring_, "posted", capacity, RING_F_SP_ENQ | RING_F_SC_DEQ); }

  // A lock, and not rte_ring's multi-producer mode: there producers wait for each other with
  // relaxed loads, so the consumer would synchronise only with the last of them.
  bool push(Write write) {
    const std::lock_guard one_producer{pushing_};
    return rte_ring_sp_enqueue_elem(&ring_, &write, sizeof write) == 0;
  }

  // rte_ring_empty() reads these without atomics.
  bool empty() const {
    return __atomic_load_n(&ring_.prod.tail, __ATOMIC_RELAXED) ==
           __atomic_load_n(&ring_.cons.tail, __ATOMIC_RELAXED);
  }

  bool deliver_to(PciModel& model) {
    unsigned delivered = 0;
    Write write;
    while (delivered < capacity && rte_ring_sc_dequeue_elem(&ring_, &write, sizeof write) == 0) {
      model.bar_write(write.bar, write.offset, write.value, write.size);
      ++delivered;
    }
    return delivered > 0;
  }

 private:
  static constexpr unsigned capacity = 1024;

  alignas(64) StepLock pushing_;
  rte_ring ring_;
  [[maybe_unused]] std::array<Write, capacity> slots_;  // a ring's elements follow its header
};

}  // namespace rdmadev::emu
