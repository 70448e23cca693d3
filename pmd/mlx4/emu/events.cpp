#include "pmd/mlx4/emu/events.hpp"

namespace rdmadev::mlx4::emu {

using hw::EqContext;
using hw::EqState;

Record<hw::Eqe> make_event(hw::EventType type, uint32_t number) {
  Record<hw::Eqe> event;
  event.view().set(hw::Eqe::type, type).set(hw::Eqe::number, number);
  return event;
}

EventQueue::EventQueue(uint32_t number, generic::PciHost& host, IcmContext<EqContext> context,
                       ConstView<EqContext> settings, ProducerRing ring)
    : number_(number),
      host_(host),
      context_(std::move(context)),
      ring_(std::move(ring)),
      vector_(settings.get(EqContext::intr)),
      state_(settings.get<EqState>(EqContext::state)),
      ignores_overrun_(settings.get<bool>(EqContext::oi)) {}

uint32_t EventQueue::pending() const { return (produced_ - consumed_) & hw::Eqe::number.max(); }

void EventQueue::post(const Record<hw::Eqe>& event) {
  if (failed_) {
    return;
  }
  const bool full = pending() >= ring_.size() && !ignores_overrun_;
  if (full || !ring_.write(produced_, event.view().bytes().data())) {
    warn("EQ {:#x} has stopped: {}", number_,
         full ? "its consumer index was not reported in time" : "its buffer cannot be written");
    failed_ = true;
    return;
  }
  ++produced_;
  interrupt_if_due();
}

void EventQueue::ring(uint32_t doorbell) {
  consumed_ = doorbell;
  if ((doorbell & hw::eq_doorbell_arm) != 0 && state_ == EqState::fired) {
    state_ = EqState::armed;
    interrupt_if_due();
  }
}

void EventQueue::interrupt_if_due() {
  if (state_ != EqState::fired && pending() != 0) {
    state_ = state_ == EqState::always_armed ? state_ : EqState::fired;
    host_.interrupt(vector_);
  }
}

Result<Record<EqContext>> EventQueue::query() const {
  Record<EqContext> context = RDMADEV_TRY(context_.load());
  context.view()
      .set(EqContext::status, failed_ ? hw::EqStatus::write_fail : hw::EqStatus::ok)
      .set(EqContext::state, state_)
      .set(EqContext::consumer_index, produced_ - pending())
      .set(EqContext::producer_index, produced_);
  return context;
}

Events::Events(generic::PciHost& host, Icm& icm, const Profile& profile, CommandTable& commands)
    : host_(host),
      icm_(icm),
      profile_(profile),
      queues_(icm, profile, profile.eqc, hw::CmptType::eq) {
  commands.add(Opcode::sw2hw_eq, this, &Events::create);
  commands.add(Opcode::map_eq, this, &Events::map);
  commands.add(Opcode::query_eq, &queues_, &ObjectTable<EventQueue>::query);
  commands.add(Opcode::hw2sw_eq, &queues_, &ObjectTable<EventQueue>::give_back);
}

bool Events::post(const Record<hw::Eqe>& event) const {
  const auto queue = by_type_.at(event.view().get(hw::Eqe::type)).lock();
  if (queue) {
    queue->post(event);
  }
  return queue != nullptr;
}

Result<> Events::create(Command& command) {
  const auto record = RDMADEV_TRY(command.input<EqContext>());
  const auto request = record.view();
  auto context = RDMADEV_TRY(queues_.reserve<EqContext>(command.modifier));
  const uint32_t log_size = request.get(EqContext::log_eq_size);
  RDMADEV_TRY(check_limit("log_eq_size", log_size, log_max_cq_size));
  RDMADEV_TRY(check_limit("intr", request.get(EqContext::intr), msix_vectors - 1));
  RDMADEV_TRY(check_limit("page_offset", request.get(EqContext::page_offset), 0));
  if (name_of(request.get<EqState>(EqContext::state)).empty()) {
    return refuse(CommandStatus::bad_param, "an EQ must be armed, fired or always armed");
  }
  const uint64_t size = uint64_t{1} << (log_size + profile_.log_eqe_size);
  ProducerRing ring{
      RDMADEV_TRY(QueueBuffer::create(profile_, icm_, request, size, DmaDirection::write)),
      log_size, profile_.log_eqe_size};
  RDMADEV_TRY(ring.claim_from(0));
  RDMADEV_TRY(context.store(record));
  queues_.insert(command.modifier,
                 std::make_shared<EventQueue>(command.modifier, host_, std::move(context), request,
                                              std::move(ring)));
  return {};
}

Result<> Events::map(const Command& command) {
  const auto queue = RDMADEV_TRY(queues_.get(command.modifier & ~hw::map_eq_unmap));
  for (size_t type = 0; type < by_type_.size(); ++type) {
    if ((command.in_param >> type & 1) != 0) {
      by_type_[type] = (command.modifier & hw::map_eq_unmap) != 0 ? nullptr : queue;
    }
  }
  return {};
}

}  // namespace rdmadev::mlx4::emu
