// An event queue.
#pragma once

#include "pmd/mlx5/emu/object_table.hpp"
#include "pmd/mlx5/emu/queue_memory.hpp"
#include "pmd/mlx5/emu/uar_table.hpp"
#include "pmd/mlx5/hw/eq.hpp"

namespace rdmadev::mlx5::emu {

class EventQueue : public Object {
 public:
  EventQueue(uint32_t number, PciHost& host, ConstView<hw::CreateEqIn> request, QueueMemory memory,
             Use<Uar> uar);

  // Sets the owner bit, and interrupts if the queue is armed.
  void post(const hw::Eqe& event);

  void ring(uint32_t consumer_counter, bool arm);

  uint32_t uar() const { return uar_->number(); }
  uint64_t subscriptions() const { return subscriptions_; }
  void query(View<hw::QueryEqOut> reply) const;

 private:
  uint32_t pending() const;
  void fire();
  void break_down(std::string_view cause);

  PciHost& host_;
  Record<hw::Eqc> context_;
  uint64_t subscriptions_;
  QueueMemory memory_;
  Use<Uar> uar_;
  uint32_t log_size_;
  uint32_t producer_ = 0;
  uint32_t consumer_ = 0;
  bool armed_ = false;
  bool broken_ = false;
  rdmadev::emu::StepLock lock_;  // any engine may post
};

}  // namespace rdmadev::mlx5::emu
