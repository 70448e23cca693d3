// The one event queue. It is never armed, so the card raises no interrupt.
#pragma once

#include "pmd/mlx4/driver/entry_ring.hpp"
#include "pmd/mlx4/driver/translations.hpp"
#include "pmd/mlx4/hw/eq.hpp"

namespace rdmadev::mlx4 {

class EventRing {
 public:
  EventRing(Device& device, Firmware& firmware) : device_(device), firmware_(firmware) {}

  Result<> open(Translations& translations, uint32_t number, unsigned log_entry_size);
  Result<> close();
  uint32_t number() const { return number_; }

  // Any thread may call it.
  bool has_event() const {
    return open_ && ring_.written(consumed_.load(std::memory_order_relaxed)) != nullptr;
  }
  std::optional<Record<hw::Eqe>> pop();

 private:
  Command mapping(uint32_t flags) const;

  Device& device_;
  Firmware& firmware_;
  uint32_t number_ = 0;
  bool open_ = false;
  QueueMemory memory_;
  EntryRing<Record<hw::Eqe>> ring_;
  std::atomic<uint32_t> consumed_ = 0;
};

}  // namespace rdmadev::mlx4
