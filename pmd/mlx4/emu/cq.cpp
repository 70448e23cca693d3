#include "pmd/mlx4/emu/cq.hpp"

namespace rdmadev::mlx4::emu {

using hw::CqArmState;
using hw::CqContext;

Cq::Cq(uint32_t number, const Events& events, ConstView<CqContext> settings, Parts parts)
    : number_(number),
      events_(events),
      parts_(std::move(parts)),
      uar_(settings.get(CqContext::usr_page)),
      ignores_overrun_(settings.get<bool>(CqContext::oi)) {}

bool Cq::arm(uint32_t uar, const hw::CqArmDoorbell& doorbell) {
  const uint32_t sequence = doorbell.sequence_command_cqn >> hw::cq_arm_sequence_shift & 3;
  const auto command =
      static_cast<hw::CqArmCommand>(doorbell.sequence_command_cqn >> hw::cq_arm_command_shift & 3);
  if (uar != uar_ || name_of(command).empty()) {
    return false;
  }
  // The driver has not yet seen the last event.
  if (sequence == fired_sequence_) {
    return true;
  }
  armed_sequence_ = sequence;
  const bool any = command == hw::CqArmCommand::next || state_ == CqArmState::armed;
  state_ = any ? CqArmState::armed : CqArmState::armed_solicited;
  // An entry that an earlier event has announced raises no second one.
  const uint32_t unseen = std::min(since(doorbell.consumer_index), produced_ - announced_);
  if (any ? unseen != 0 : solicited_end_ && since(*solicited_end_) < unseen) {
    fire();
  }
  return true;
}

void Cq::fire() {
  state_ = CqArmState::fired;
  fired_sequence_ = armed_sequence_;
  announced_ = produced_;
  parts_.eq->post(make_event(hw::EventType::comp, number_));
}

bool Cq::fail() {
  if (status_ == hw::CqStatus::ok) {
    const bool overrun = since(consumed_) >= parts_.ring.size();
    status_ = overrun ? hw::CqStatus::overflow : hw::CqStatus::write_fail;
    auto event = make_event(hw::EventType::cq_error, number_);
    event.view().set(hw::Eqe::cq_err_syndrome, overrun ? hw::CqErrorSyndrome::overrun
                                                       : hw::CqErrorSyndrome::access_violation);
    events_.post(event);
  }
  return false;
}

// A last entry in the old ring tells the driver to move what it has not polled.
Result<> Cq::resize(ConstView<CqContext> request, ProducerRing ring) {
  consumed_ = parts_.consumer.read().value_or(consumed_);
  if (!has_room() || since(consumed_) >= ring.size()) {
    return refuse(CommandStatus::bad_size, "the CQ holds {} entries", since(consumed_));
  }
  auto context = RDMADEV_TRY(parts_.context.load());
  for (const auto field : {CqContext::log_size, CqContext::log_page_size,
                           CqContext::mtt_base_addr_h, CqContext::mtt_base_addr_l}) {
    context.view().set(field, request.get(field));
  }
  RDMADEV_TRY(ring.claim_from(produced_ + 1));
  const hw::Cqe last{.owner_sr_opcode = to_underlying(hw::CqeOpcode::resize)};
  if (!parts_.ring.write(produced_, reinterpret_cast<const std::byte*>(&last))) {
    return refuse(CommandStatus::internal_err, "the old ring cannot be written");
  }
  ++produced_;
  parts_.ring = std::move(ring);
  return parts_.context.store(context);
}

// Both are upper limits, which an event that comes at once keeps.
Result<> Cq::moderate(ConstView<CqContext> request) const {
  auto context = RDMADEV_TRY(parts_.context.load());
  for (const auto field : {CqContext::cq_period, CqContext::cq_max_count}) {
    context.view().set(field, request.get(field));
  }
  return parts_.context.store(context);
}

Result<Record<CqContext>> Cq::query() const {
  auto context = RDMADEV_TRY(parts_.context.load());
  context.view()
      .set(CqContext::status, status_)
      .set(CqContext::st, state_)
      .set(CqContext::consumer_index, consumed_)
      .set(CqContext::producer_index, produced_);
  return context;
}

Cqs::Cqs(const Card& card, CommandTable& commands)
    : card_(card), table_(card.icm, card.profile, card.profile.cqc, hw::CmptType::cq) {
  commands.add(Opcode::sw2hw_cq, this, &Cqs::create);
  commands.add(Opcode::modify_cq, this, &Cqs::modify);
  commands.add(Opcode::query_cq, &table_, &ObjectTable<Cq>::query);
  commands.add(Opcode::hw2sw_cq, &table_, &ObjectTable<Cq>::give_back);
}

Result<ProducerRing> Cqs::ring_of(ConstView<CqContext> request) const {
  const uint32_t log_size = request.get(CqContext::log_size);
  RDMADEV_TRY(check_limit("log_size", log_size, log_max_cq_size));
  RDMADEV_TRY(check_limit("page_offset", request.get(CqContext::page_offset), 0));
  const unsigned log_stride = card_.profile.log_cqe_size;
  const uint64_t size = uint64_t{1} << (log_size + log_stride);
  return ProducerRing{RDMADEV_TRY(QueueBuffer::create(card_.profile, card_.icm, request, size,
                                                      DmaDirection::write)),
                      log_size, log_stride};
}

Result<> Cqs::create(Command& command) {
  const auto record = RDMADEV_TRY(command.input<CqContext>());
  const auto request = record.view();
  RDMADEV_TRY(check_limit("cc", request.get(CqContext::cc), 0));
  RDMADEV_TRY(check_limit("the op-modifier", command.op_modifier,
                          card_.options.pro ? 0 : hw::cq_initialised_by_driver));
  RDMADEV_TRY(card_.profile.check_uar(request.get(CqContext::usr_page)));
  auto context = RDMADEV_TRY(table_.reserve<CqContext>(command.modifier));
  auto ring = RDMADEV_TRY(ring_of(request));
  const auto consumer = RDMADEV_TRY(doorbell_record_at(
      card_.icm.dma(), request.get(CqContext::db_rec_addr), sizeof(hw::CqDoorbellRecord)));
  auto eq = RDMADEV_TRY(card_.events.queues().get(request.get(CqContext::comp_eqn)));
  if (command.op_modifier != hw::cq_initialised_by_driver) {
    RDMADEV_TRY(ring.claim_from(0));
  }
  RDMADEV_TRY(context.store(record));
  table_.insert(command.modifier,
                std::make_shared<Cq>(
                    command.modifier, card_.events, request,
                    Cq::Parts{std::move(context), std::move(ring), consumer, std::move(eq)}));
  return {};
}

Result<> Cqs::modify(Command& command) {
  const auto request = RDMADEV_TRY(command.input<CqContext>());
  const auto cq = RDMADEV_TRY(table_.get(command.modifier));
  switch (hw::ModifyCqMode{command.op_modifier}) {
    case hw::ModifyCqMode::resize:
      return cq->resize(request.view(), RDMADEV_TRY(ring_of(request.view())));
    case hw::ModifyCqMode::moderation:
      return cq->moderate(request.view());
  }
  return refuse(CommandStatus::bad_op, "there is no change {}", command.op_modifier);
}

}  // namespace rdmadev::mlx4::emu
