// The chip drops doorbells when they come too fast, and says only that it has. So each remembers
// its last value, and can be rung again.
#pragma once

#include <rte_atomic.h>

#include <atomic>
#include <unordered_set>

#include "lib/bus/pci_function.hpp"
#include "pmd/qedr/hw/doorbell.hpp"
#include "pmd/qedr/hw/registers.hpp"

namespace rdmadev::qedr {

class Doorbell;

struct DoorbellBar {
  // After the connections' own doorbells, 4 bytes each, comes the one region that RDMA uses.
  static constexpr uint32_t connection_stride = 4;

  bool is_mapped() const { return function.bar_mapping(hw::doorbell_bar) != nullptr; }

  PciFunction& function;
  uint32_t rdma_region;
  std::unordered_set<Doorbell*> all;
};

// Making and destroying one needs the device's lock.
class Doorbell {
 public:
  Doorbell(DoorbellBar& bar, uint32_t offset) : offset_(offset), bar_(bar) {
    mapping_ = bar.is_mapped() ? bar.function.bar_mapping(hw::doorbell_bar) + offset : nullptr;
    bar.all.insert(this);
  }
  Doorbell(const Doorbell&) = delete;
  ~Doorbell() { bar_.all.erase(this); }

  void ring(std::unsigned_integral auto word) {
    last_.store(word, std::memory_order_release);
    // The card reads the ring as soon as it hears, and ring_again() must know the value by then.
    rte_io_wmb();
    if (mapping_ != nullptr) [[likely]] {
      *reinterpret_cast<volatile decltype(word)*>(mapping_) = word;
    } else {
      write(word);
    }
  }

  // The queue's owner may be ringing too, and its value must be the last to arrive.
  void ring_again() {
    for (uint64_t rung = 0, word = 0; (word = last_) != rung; rung = word) {
      if (offset_ == bar_.rdma_region + hw::dpi::cq_consumer) {
        write(word);
      } else {
        write(static_cast<uint32_t>(word));
      }
      rte_mb();
    }
  }
  // Its queue starts anew.
  void forget() { last_ = 0; }

 private:
  void write(std::unsigned_integral auto word) const {
    if constexpr (sizeof word == sizeof(uint64_t)) {
      bar_.function.write64(hw::doorbell_bar, offset_, word);
    } else {
      bar_.function.write32(hw::doorbell_bar, offset_, word);
    }
  }

  std::atomic<uint64_t> last_ = 0;
  volatile std::byte* mapping_ = nullptr;
  uint32_t offset_;
  DoorbellBar& bar_;
};

inline uint32_t producer_word(hw::DbAggCmd command, uint16_t producer) {
  return std::bit_cast<uint32_t>(
      hw::ContextDoorbell{hw::producer_params(command), hw::doorbell_wakes_queue, producer});
}

}  // namespace rdmadev::qedr
