#pragma once

#include <rte_ring.h>

#include "lib/emu/pci_model.hpp"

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

  PostedWrites() { rte_ring_init(&ring_, "posted", capacity, RING_F_SC_DEQ); }

  bool push(Write write) { return rte_ring_mp_enqueue_elem(&ring_, &write, sizeof write) == 0; }

  bool empty() const { return rte_ring_empty(&ring_) != 0; }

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

  rte_ring ring_;
  [[maybe_unused]] std::array<Write, capacity> slots_;  // a ring's elements follow its header
};

}  // namespace rdmadev::emu
