#include "pmd/mlx5/driver/event_ring.hpp"

#include "pmd/mlx5/driver/queue_pages.hpp"

namespace rdmadev::mlx5 {

Result<Command> EventRing::prepare(DmaMemory& memory, uint32_t uar, uint32_t log_size,
                                   uint64_t event_mask) {
  ring_ = RDMADEV_TRY(memory.allocate(sizeof(hw::Eqe) << log_size, "the event queue"));
  log_size_ = log_size;
  uar_ = uar;
  // The device's first pass writes owner 0, so entries start with 1, as in Linux's init_eq_buf().
  for (uint32_t index = 0; index < 1U << log_size; ++index) {
    at(index).owner = 1;
  }

  using In = hw::CreateEqIn;
  const auto pages = RDMADEV_TRY(QueuePages::of(ring_.runs(), hw::Eqc::page_offset));
  Command command = Command::make<In, hw::CreateEqOut>(hw::Opcode::create_eq, pages.list_bytes());
  command.in<In>()
      .set(In::event_bitmask, event_mask)
      .at(In::eq_context_entry)
      .set(hw::Eqc::log_eq_size, log_size)
      .set(hw::Eqc::uar_page, uar)
      .set(hw::Eqc::log_page_size, pages.log_page_size());
  pages.write_list(command.in<In>(), In::pas);
  return command;
}

void EventRing::attach(const Command& created) {
  number_ = created.out<hw::CreateEqOut>().get(hw::CreateEqOut::eq_number);
  attached_ = true;
}

Command EventRing::destruction() const {
  return Command::naming(hw::Opcode::destroy_eq, hw::DestroyEqIn::eq_number, number_);
}

bool EventRing::has_event() const {
  const uint32_t counter = consumed_.load(std::memory_order_relaxed);
  return attached_ && ((std::atomic_ref{at(counter).owner}.load(std::memory_order_acquire) ^
                        (counter >> log_size_)) &
                       1) == 0;
}

std::optional<hw::Eqe> EventRing::pop() {
  if (!has_event()) {
    return std::nullopt;
  }
  rte_io_rmb();
  const hw::Eqe event = at(consumed_);
  // The device may overwrite the entry once the doorbell has passed it.
  rte_io_rmb();
  const uint32_t counter = ++consumed_;
  registers_.write_word(uint64_t{uar_} * hw::uar_page_size + hw::uar_eq_update_doorbell,
                        number_ << 24 | (counter & 0xffffff));
  return event;
}

}  // namespace rdmadev::mlx5
