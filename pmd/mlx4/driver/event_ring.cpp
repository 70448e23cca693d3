#include "pmd/mlx4/driver/event_ring.hpp"

#include "pmd/mlx4/hw/registers.hpp"
#include "pmd/mlx4/hw/uar.hpp"

namespace rdmadev::mlx4 {

Command EventRing::mapping(uint32_t flags) const {
  using enum hw::EventType;
  Command command{.opcode = hw::Opcode::map_eq,
                  .modifier = number_ | flags,
                  .releases = flags == hw::map_eq_unmap};
  for (const hw::EventType type :
       {comm_est, sq_drained, cq_error, wq_catas_error, port_change, wq_inval_req_error,
        wq_access_error, srq_catas_error, srq_last_wqe, srq_limit}) {
    command.parameter |= uint64_t{1} << to_underlying(type);
  }
  return command;
}

// As Linux's mlx4_create_eq().
Result<> EventRing::open(Translations& translations, uint32_t number, unsigned log_entry_size) {
  using hw::EqContext;
  // Room for 4,096 events and the spare entries.
  constexpr unsigned log_size = 13;
  number_ = number;
  memory_ = RDMADEV_TRY(QueueMemory::allocate(device_.memory(), translations,
                                              uint64_t{1} << (log_size + log_entry_size),
                                              "the event queue"));
  ring_ = {memory_.buffer.data(), 1U << log_size, log_entry_size};
  Record<EqContext> context;
  memory_.pages.describe(context.view()
                             .set(EqContext::state, hw::EqState::fired)
                             .set(EqContext::log_eq_size, log_size));
  RDMADEV_TRY(firmware_.execute(
      {.opcode = hw::Opcode::sw2hw_eq, .modifier = number, .input = mailbox_of(context)}));
  open_ = true;
  return firmware_.execute(mapping(0));
}

Result<> EventRing::close() {
  // Consuming an event rings the queue's doorbell, which must not follow its destruction.
  if (!std::exchange(open_, false)) {
    return {};
  }
  RDMADEV_TRY(firmware_.execute(mapping(hw::map_eq_unmap)));
  return firmware_.execute(hw2sw_command(hw::Opcode::hw2sw_eq, number_));
}

std::optional<Record<hw::Eqe>> EventRing::pop() {
  if (!has_event()) {
    return std::nullopt;
  }
  const Record<hw::Eqe> event = ring_.at(consumed_++);
  // The card may overwrite the entry once the doorbell has passed it.
  rte_io_mb();
  const uint64_t doorbell = uint64_t{number_} / hw::eqs_per_uar * hw::uar_page_size +
                            hw::eq_doorbell_offset +
                            uint64_t{number_} % hw::eqs_per_uar * hw::eq_doorbell_stride;
  device_.function().write32(hw::doorbell_bar, doorbell,
                             Be32{consumed_ & hw::cq_counter_mask}.raw());
  return event;
}

}  // namespace rdmadev::mlx4
