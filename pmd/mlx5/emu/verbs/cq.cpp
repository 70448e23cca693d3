#include "pmd/mlx5/emu/verbs/cq.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using hw::CommandStatus;
using hw::CqArmState;
using hw::Cqc;

uint32_t entry_size_of(ConstView<Cqc> context) {
  return context.get<hw::CqeSize>(Cqc::cqe_sz) == hw::CqeSize::bytes_64 ? 64 : 128;
}

}  // namespace

Cq::Cq(uint32_t number, Hca& hca, CqClock& clock, ConstView<Cqc> context, Parts parts)
    : Object(number),
      hca_(hca),
      clock_(clock),
      parts_(std::move(parts)),

      context_(context) {
  take_context();
}

void Cq::take_context() {
  log_size_ = context_.view().get(Cqc::log_cq_size);
  entry_size_ = entry_size_of(context_.view());
  ignore_overrun_ = context_.view().get<bool>(Cqc::oi);
}

hw::Cqe* Cq::claim() {
  if (status_ != hw::CqStatus::ok) [[unlikely]] {
    return nullptr;
  }
  if (!has_room()) [[unlikely]] {
    fail(hw::CqStatus::cq_overflow);
    return nullptr;
  }
  return clear_next();
}

bool Cq::has_room() {
  if (outstanding() >> log_size_ == 0 || ignore_overrun_) [[likely]] {
    return true;
  }
  consumed_ = parts_.consumer.read().value_or(consumed_);
  return outstanding() >> log_size_ == 0;
}

// Clears the next entry, except op_own, which software is polling.
hw::Cqe* Cq::clear_next() {
  std::byte* const slot = parts_.memory.writable(next_offset() + entry_size_ - sizeof(hw::Cqe));
  if (slot == nullptr) [[unlikely]] {
    fail(hw::CqStatus::cq_write_fail);
    return nullptr;
  }
  std::memset(slot, 0, offsetof(hw::Cqe, op_own));
  return reinterpret_cast<hw::Cqe*>(slot);
}

bool Cq::commit(hw::Cqe& cqe, uint8_t op_own, bool solicited, std::span<const std::byte> payload) {
  if (!payload.empty()) [[unlikely]] {
    const bool is_long = payload.size() > sizeof cqe / 2;
    std::byte* const place =
        is_long ? parts_.memory.writable(next_offset()) : reinterpret_cast<std::byte*>(&cqe);
    if (place == nullptr) {
      return fail(hw::CqStatus::cq_write_fail);
    }
    std::ranges::copy(payload, place);
    op_own |= is_long ? hw::cqe_inline_scatter_64 : hw::cqe_inline_scatter_32;
  }
  if (solicited) {
    last_solicited_ = produced_;
  }
  hand_over(cqe, op_own);
  if (arm_state_ == CqArmState::armed || (solicited && arm_state_ == CqArmState::armed_solicited)) {
    moderate(held_entries_ + 1);
  }
  return true;
}

void Cq::hand_over(hw::Cqe& cqe, uint8_t op_own) {
  if (op_own >> hw::cqe_opcode_shift < to_underlying(hw::CqeOpcode::req_err)) {
    cqe.timestamp = std::chrono::nanoseconds{clock_.now().time_since_epoch()}.count();
  }
  // Software may read the entry, and the data that it announces, once it sees the owner bit.
  std::atomic_ref{cqe.op_own}.store(op_own | (produced_ >> log_size_ & hw::cqe_owner),
                                    std::memory_order_release);
  ++produced_;
}

[[gnu::noinline]] bool Cq::fail(hw::CqStatus status) {
  status_ = status;
  hw::Eqe event{};
  event.type = hw::EventType::cq_error;
  event.data.cq_err = {.cqn = number(),
                       .syndrome = status == hw::CqStatus::cq_overflow
                                       ? hw::CqErrorSyndrome::cq_overrun
                                       : hw::CqErrorSyndrome::cq_access_violation_error};
  hca_.post_event(event);
  return false;
}

void Cq::arm(uint32_t uar, uint32_t word) {
  const uint32_t sequence = word >> hw::cq_arm_sequence_shift & 3;
  // An unchanged sequence number means that software has not yet seen the last event.
  if (uar != parts_.uar->number() || sequence == fired_sequence_) {
    return;
  }
  armed_sequence_ = sequence;
  const bool solicited_only =
      (word & hw::cq_arm_solicited_only) != 0 && arm_state_ != CqArmState::armed;
  arm_state_ = solicited_only ? CqArmState::armed_solicited : CqArmState::armed;

  // An entry that an earlier event has announced raises no second one.
  const uint32_t unseen =
      std::min((produced_ - word) & hw::cq_counter_mask, produced_ - announced_);
  if (solicited_only ? last_solicited_ && produced_ - *last_solicited_ <= unseen : unseen != 0) {
    moderate(unseen);
  }
}

// The event waits for cq_max_count entries or for cq_period microseconds, whichever comes first.
[[gnu::noinline]] void Cq::moderate(uint32_t entries) {
  const std::chrono::microseconds period{context_.view().get(Cqc::cq_period)};
  held_entries_ = entries;
  if (period.count() == 0 || entries >= context_.view().get(Cqc::cq_max_count)) {
    fire();
  } else if (event_due_ == never) {
    event_due_ = clock_.now() + period;
    clock_.hold_back(*this);
  }
}

void Cq::fire() {
  if (std::exchange(event_due_, never) != never) {
    clock_.release(*this);
  }
  held_entries_ = 0;
  arm_state_ = CqArmState::fired;
  fired_sequence_ = armed_sequence_;
  announced_ = produced_;
  notify();
}

void Cq::notify() {
  hw::Eqe event{};
  event.type = hw::EventType::comp;
  event.data.comp = {.cqn = number()};
  parts_.eq->post(event);
}

// A last entry in the old buffer tells software where to stop copying. It keeps its place in the
// count, so the entries that software moves each end up one further on.
Outcome<> Cq::resize(ConstView<Cqc> context, QueueMemory memory) {
  if (status_ != hw::CqStatus::ok) {
    return refuse(CommandStatus::bad_resource_state, "CQ {:#x} has failed", number());
  }
  consumed_ = parts_.consumer.read().value_or(consumed_);
  if (outstanding() >> std::min(log_size_, context.get(Cqc::log_cq_size)) != 0) {
    return refuse(CommandStatus::bad_size_outstanding_cqes,
                  "the {} entries of CQ {:#x} leave no room to resize it", outstanding(), number());
  }
  hw::Cqe* const mark = clear_next();
  if (mark == nullptr) {
    return refuse(CommandStatus::bad_resource_state, "CQ {:#x} cannot be written", number());
  }
  hand_over(*mark, to_underlying(hw::CqeOpcode::resize_cq) << hw::cqe_opcode_shift);
  for (const auto field : {Cqc::log_cq_size, Cqc::cqe_sz, Cqc::log_page_size, Cqc::page_offset}) {
    context_.view().set(field, context.get(field));
  }
  parts_.memory = std::move(memory);
  take_context();
  return {};
}

void Cq::modify(uint32_t fields, ConstView<Cqc> context) {
  using enum hw::CqModifyField;
  for (const auto& [bit, field] :
       {std::pair{period, Cqc::cq_period}, {count, Cqc::cq_max_count}, {overrun, Cqc::oi}}) {
    if ((fields & to_underlying(bit)) != 0) {
      context_.view().set(field, context.get(field));
    }
  }
  take_context();
}

void Cq::query(View<Cqc> context) const {
  std::ranges::copy(context_.view().bytes(), context.bytes().begin());
  context
      .set(Cqc::status, status_)

      .set(Cqc::st, arm_state_)
      .set(Cqc::consumer_counter, parts_.consumer.read().value_or(consumed_))
      .set(Cqc::producer_counter, produced_);
}

Cqs::Cqs(Hca& hca)
    : hca_(hca), table_(hca.pages(), "CQ", 0x10, 1U << hca.capability(hw::CmdHcaCap::log_max_cq)) {
  hca.commands().add(hw::Opcode::create_cq, this, &Cqs::create);
  add_destroy_command(hca.commands(), hw::Opcode::destroy_cq, table_, hw::DestroyCqIn::cqn);
  hca.commands().add(hw::Opcode::query_cq, this, &Cqs::query);
  hca.commands().add(hw::Opcode::modify_cq, this, &Cqs::modify);
}

bool Cqs::raise_due_events(Time now) {
  const size_t before = clock_.moderated.size();
  // Backwards, since a CQ that fires leaves the list.
  for (size_t i = before; i-- != 0;) {
    if (clock_.moderated[i]->event_due() <= now) {
      clock_.moderated[i]->fire();
    }
  }
  return clock_.moderated.size() != before;
}

Time Cqs::next_deadline() const {
  Time first = never;
  for (const Cq* cq : clock_.moderated) {
    first = std::min(first, cq->event_due());
  }
  return first;
}

Outcome<QueueMemory> Cqs::buffer_of(ConstView<Cqc> context, std::span<const std::byte> pages) {
  const uint32_t log_size = context.get(Cqc::log_cq_size);
  RDMADEV_TRY(check_limit("log_cq_size", log_size, hca_.capability(hw::CmdHcaCap::log_max_cq_sz)));
  RDMADEV_TRY(
      check_limit("cqe_sz", context.get(Cqc::cqe_sz), to_underlying(hw::CqeSize::bytes_128)));
  return QueueMemory::create(hca_.host(),
                             {.size = uint64_t{entry_size_of(context)} << log_size,
                              .log_page_size = context.get(Cqc::log_page_size),
                              .page_offset = context.get(Cqc::page_offset)},
                             pages);
}

Outcome<> Cqs::create(const Call<hw::CreateCqIn, hw::CreateCqOut>& call) {
  const auto context = call.in.at(hw::CreateCqIn::cq_context);
  if (context.get<bool>(Cqc::cc) || context.get<bool>(Cqc::cqe_comp_en)) {
    return refuse(CommandStatus::bad_parameter, "collapsed and compressed CQs are not offered");
  }
  RDMADEV_TRY(check_doorbell_record(context.get(Cqc::dbr_addr)));
  auto memory = RDMADEV_TRY(buffer_of(context, call.in_tail));
  auto eq = RDMADEV_TRY(hca_.eqs().use(context.get(Cqc::c_eqn_or_apu_element)));
  auto uar = RDMADEV_TRY(hca_.uars().use(context.get(Cqc::uar_page)));
  Cq::Parts parts{
      std::move(memory), {hca_.dma(), context.get(Cqc::dbr_addr)}, std::move(eq), std::move(uar)};
  const Cq* cq = RDMADEV_TRY(table_.create(hca_, clock_, context, std::move(parts)));
  call.out.set(hw::CreateCqOut::cqn, cq->number());
  return {};
}

Outcome<> Cqs::query(const Call<hw::QueryCqIn, hw::QueryCqOut>& call) {
  const Cq* cq = RDMADEV_TRY(table_.get(call.in.get(hw::QueryCqIn::cqn)));
  cq->query(call.out.at(hw::QueryCqOut::cq_context));
  return {};
}

Outcome<> Cqs::modify(const Call<hw::ModifyCqIn>& call) {
  constexpr uint32_t resize_fields = to_underlying(hw::CqResizeField::log_size) |
                                     to_underlying(hw::CqResizeField::page_offset) |
                                     to_underlying(hw::CqResizeField::page_size);
  Cq* cq = RDMADEV_TRY(table_.get(call.in.get(hw::ModifyCqIn::cqn)));
  const auto context = call.in.at(hw::ModifyCqIn::cq_context);
  const uint32_t fields = call.in.get(hw::ModifyCqIn::modify_field_select_resize_field_select);
  const auto mode = static_cast<hw::ModifyCqMode>(call.op_mod);

  if (mode == hw::ModifyCqMode::resize && fields == resize_fields) {
    return cq->resize(context, RDMADEV_TRY(buffer_of(context, call.in_tail)));
  }
  if (mode == hw::ModifyCqMode::modify && fields < 2 * to_underlying(hw::CqModifyField::overrun)) {
    cq->modify(fields, context);
    return {};
  }
  return refuse(CommandStatus::bad_parameter, "op_mod {} cannot change the CQ's fields {:#x}",
                call.op_mod, fields);
}

}  // namespace rdmadev::mlx5::emu
