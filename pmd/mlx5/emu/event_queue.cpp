#include "pmd/mlx5/emu/event_queue.hpp"

#include <atomic>

#include "lib/base/log.hpp"

namespace rdmadev::mlx5::emu {

using hw::Eqc;

EventQueue::EventQueue(uint32_t number, PciHost& host, ConstView<hw::CreateEqIn> request,
                       QueueMemory memory, Use<Uar> uar)
    : Object(number),
      host_(host),
      context_(request.at(hw::CreateEqIn::eq_context_entry)),
      subscriptions_(request.get(hw::CreateEqIn::event_bitmask)),
      memory_(std::move(memory)),
      uar_(std::move(uar)),
      log_size_(context_.view().get(Eqc::log_eq_size)) {}

uint32_t EventQueue::pending() const {
  return (producer_ - consumer_) & Eqc::consumer_counter.max();
}

void EventQueue::post(const hw::Eqe& event) {
  const std::lock_guard lock{lock_};
  if (broken_) {
    return;
  }
  const uint32_t size = 1U << log_size_;
  if (pending() >= size && !context_.view().get<bool>(Eqc::oi)) {
    return break_down("it overran: its consumer counter was not updated in time");
  }
  std::byte* entry = memory_.writable(uint64_t{producer_ % size} * sizeof event);
  if (entry == nullptr) {
    return break_down("its buffer is not mapped for writing");
  }
  constexpr size_t owner = offsetof(hw::Eqe, owner);
  std::memcpy(entry, &event, owner);
  // The owner bit hands the entry over, so it goes last.
  std::atomic_ref{entry[owner]}.store(static_cast<std::byte>(producer_ >> log_size_ & 1),
                                      std::memory_order_release);
  ++producer_;
  fire();
}

void EventQueue::ring(uint32_t consumer_counter, bool arm) {
  consumer_ = consumer_counter;
  armed_ = armed_ || arm;
  fire();
}

void EventQueue::fire() {
  if (armed_ && pending() != 0) {
    armed_ = false;
    host_.interrupt(context_.view().get(Eqc::intr));
  }
}

void EventQueue::break_down(std::string_view cause) {
  log(LogLevel::warning, "emulated ConnectX: EQ {:#x} has stopped because {}", number(), cause);
  broken_ = true;
}

void EventQueue::query(View<hw::QueryEqOut> reply) const {
  const auto context = reply.at(hw::QueryEqOut::eq_context_entry);
  std::ranges::copy(context_.view().bytes(), context.bytes().begin());
  context.set(Eqc::status, broken_ ? hw::EqStatus::eq_write_failure : hw::EqStatus::ok)
      .set(Eqc::st, armed_ ? hw::EqState::armed : hw::EqState::fired)
      .set(Eqc::consumer_counter, consumer_)
      .set(Eqc::producer_counter, producer_);
  reply.set(hw::QueryEqOut::event_bitmask, subscriptions_);
}

}  // namespace rdmadev::mlx5::emu
