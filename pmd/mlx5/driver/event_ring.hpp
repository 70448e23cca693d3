// The one event queue. It is polled, and never armed.
#pragma once

#include <atomic>

#include "lib/mem/dma_memory.hpp"
#include "pmd/mlx5/driver/command.hpp"
#include "pmd/mlx5/driver/registers.hpp"
#include "pmd/mlx5/hw/eq.hpp"

namespace rdmadev::mlx5 {

class EventRing {
 public:
  explicit EventRing(Registers registers) : registers_(registers) {}

  // Allocates the ring. Run the command, then call attach() with its reply.
  Result<Command> prepare(DmaMemory& memory, uint32_t uar, uint32_t log_size, uint64_t event_mask);
  void attach(const Command& created);
  Command destruction() const;
  void detach() { attached_ = false; }

  bool attached() const { return attached_; }
  uint32_t number() const { return number_; }

  // Any thread may ask.
  bool has_event() const;
  std::optional<hw::Eqe> pop();

 private:
  hw::Eqe& at(uint32_t counter) const {
    return reinterpret_cast<hw::Eqe*>(ring_.data())[counter & ((1U << log_size_) - 1)];
  }

  Registers registers_;
  DmaBuffer ring_;
  uint32_t log_size_ = 0;
  uint32_t uar_ = 0;
  uint32_t number_ = 0;
  bool attached_ = false;
  std::atomic<uint32_t> consumed_ = 0;
};

}  // namespace rdmadev::mlx5
