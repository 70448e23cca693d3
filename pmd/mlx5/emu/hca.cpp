#include "pmd/mlx5/emu/hca.hpp"

#include "lib/base/log.hpp"
#include "pmd/mlx5/emu/bar.hpp"
#include "pmd/mlx5/hw/pd.hpp"
#include "pmd/mlx5/hw/uar.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using hw::CmdHcaCap;
using hw::CommandStatus;
using hw::Eqc;
using hw::Opcode;

// A card keeps the lowest numbers for itself, so a driver cannot count on 0.
constexpr uint32_t first_pd = 0x11;
constexpr uint32_t first_eq = 0x10;

constexpr uint32_t umem_limit = 1 << 20;

}  // namespace

Hca::Hca(Card card, const Capabilities& capabilities, uint16_t issi)
    : card_(card),
      capabilities_(capabilities),
      issi_(issi),
      pds_(card.pages, "PD", first_pd, 1U << capability(CmdHcaCap::log_max_pd)),
      counter_sets_(card.pages, "Q counter", 1, queue_counter_limit),
      umems_(card.pages, "UMEM", 1, umem_limit),
      uars_(card.pages, commands_, bar_size >> uar_shift()),
      eqs_(card.pages, "EQ", first_eq, 1U << capability(CmdHcaCap::log_max_eq)) {
  add_alloc_command(commands_, Opcode::alloc_pd, pds_, hw::AllocPdOut::pd);
  add_destroy_command(commands_, Opcode::dealloc_pd, pds_, hw::DeallocPdIn::pd);
  add_counter_commands(commands_, counter_sets_);
  add_umem_commands(commands_, umems_);
  commands_.add(Opcode::create_eq, this, &Hca::create_eq);
  commands_.add(Opcode::destroy_eq, this, &Hca::destroy_eq);
  commands_.add(Opcode::query_eq, this, &Hca::query_eq);
}

unsigned Hca::uar_shift() const {
  return log2_floor(hw::uar_page_size) + capability(CmdHcaCap::log_uar_page_sz);
}

Outcome<> Hca::create_eq(const Call<hw::CreateEqIn, hw::CreateEqOut>& call) {
  const auto context = call.in.at(hw::CreateEqIn::eq_context_entry);
  const uint32_t log_size = context.get(Eqc::log_eq_size);
  if (log_size > capability(CmdHcaCap::log_max_eq_sz)) {
    return refuse(CommandStatus::bad_parameter, "log_eq_size {} is above log_max_eq_sz", log_size);
  }
  if (context.get(Eqc::intr) >= msix_vectors) {
    return refuse(CommandStatus::bad_parameter, "there is no interrupt vector {}",
                  context.get(Eqc::intr));
  }
  auto uar = RDMADEV_TRY(uars_.use(context.get(Eqc::uar_page)));
  const QueueShape shape{sizeof(hw::Eqe) << log_size, context.get(Eqc::log_page_size),
                         context.get(Eqc::page_offset)};
  auto memory = RDMADEV_TRY(QueueMemory::create(host(), shape, call.in_tail));
  EventQueue* eq = RDMADEV_TRY(eqs_.create(host(), call.in, std::move(memory), std::move(uar)));

  for (size_t type = 0; type < subscribers_.size(); ++type) {
    if ((eq->subscriptions() >> type & 1) != 0) {
      subscribers_[type] = eq;
    }
  }
  call.out.set(hw::CreateEqOut::eq_number, eq->number());
  return {};
}

Outcome<> Hca::destroy_eq(const Call<hw::DestroyEqIn>& call) {
  const uint32_t number = call.in.get(hw::DestroyEqIn::eq_number);
  if (EventQueue* eq = eqs_.find(number); eq != nullptr && eq->users() == 0) {
    std::ranges::replace(subscribers_, eq, nullptr);
  }
  return eqs_.destroy(number);
}

Outcome<> Hca::query_eq(const Call<hw::QueryEqIn, hw::QueryEqOut>& call) {
  RDMADEV_TRY(eqs_.get(call.in.get(hw::QueryEqIn::eq_number)))->query(call.out);
  return {};
}

EventQueue* Hca::subscriber(hw::EventType type) const {
  return to_underlying(type) < subscribers_.size() ? subscribers_[to_underlying(type)] : nullptr;
}

void Hca::post_event(const hw::Eqe& event) {
  if (EventQueue* eq = subscriber(event.type)) {
    eq->post(event);
  }
}

void Hca::ring_eq(uint32_t uar, uint32_t value, bool arm) {
  EventQueue* eq = eqs_.find(value >> 24);
  if (eq == nullptr || eq->uar() != uar) {
    rdmadev::log(LogLevel::warning, "emulated ConnectX: UAR {:#x} rang EQ {:#x}, which is not its",
                 uar, value >> 24);
    return;
  }
  eq->ring(value & Eqc::consumer_counter.max(), arm);
}

}  // namespace rdmadev::mlx5::emu
