#include "pmd/mlx5/emu/command_queue.hpp"

#include "lib/base/log.hpp"

namespace rdmadev::mlx5::emu {
namespace {

template <class Function>
void for_each_bit(uint32_t bits, const Function& function) {
  for (; bits != 0; bits &= bits - 1) {
    function(static_cast<unsigned>(std::countr_zero(bits)));
  }
}

}  // namespace

void CommandQueue::start(Iova address) {
  stop();
  address_ = address;
}

void CommandQueue::stop() {
  for_each_bit(busy_, [&](unsigned index) { slots_[index].reset(); });
  address_.reset();
  rung_ = 0;
  busy_ = 0;
}

void CommandQueue::ring(uint32_t slots) {
  if (!address_) {
    log(LogLevel::warning, "emulated ConnectX: a command was rung before its queue was set");
    return;
  }
  if ((slots & busy_) != 0) {
    log(LogLevel::warning, "emulated ConnectX: command slots {:#x} were rung while busy",
        slots & busy_);
  }
  rung_ |= slots & ~busy_;
}

bool CommandQueue::step(Time now) {
  bool worked = rung_ != 0;
  for_each_bit(std::exchange(rung_, 0), [&](unsigned index) { fetch(index, now); });
  for_each_bit(busy_, [&](unsigned index) {
    if (slots_[index]->due <= now) {
      run(index, now);
      worked = true;
    }
  });
  return worked;
}

Time CommandQueue::next_deadline() const {
  Time deadline = rung_ != 0 ? Time{} : never;
  for_each_bit(busy_, [&](unsigned index) { deadline = std::min(deadline, slots_[index]->due); });
  return deadline;
}

void CommandQueue::fetch(unsigned index, Time now) {
  CommandChannel channel{dma_, *address_ + (index << log_stride), firmware_.checksum()};
  if (!channel.read_entry()) {
    log(LogLevel::warning,
        "emulated ConnectX: command slot {} was rung, but its entry is not the device's, is not "
        "mapped, or bus mastering is off",
        index);
    return;
  }
  const std::chrono::microseconds delay{whim_.below(whim_.one_in(32) ? 5'000 : 300)};
  Slot& slot = slots_[index].emplace(
      Slot{std::move(channel), now + delay, firmware_.subscribed(hw::EventType::cmd)});
  busy_ |= 1U << index;
  try {
    if (const auto delivery = slot.channel.fetch(); !delivery) {
      complete(index, delivery);
    }
  } catch (const std::bad_alloc&) {
    slot.channel.refuse_unfetched();
    complete(index, {});
  }
}

void CommandQueue::run(unsigned index, Time now) {
  Slot& slot = *slots_[index];
  const bool retry = std::exchange(slot.retry, true);
  if (!firmware_.execute(slot.channel.input(), slot.channel.output(), retry)) {
    slot.due = never;
    return;
  }
  complete(index, slot.channel.store_output());
  // That command may have brought the pages that others await.
  for_each_bit(busy_, [&](unsigned other) {
    if (slots_[other]->retry) {
      slots_[other]->due = now;
    }
  });
}

void CommandQueue::complete(unsigned index, const CommandChannel::Delivery& delivery) {
  Slot& slot = *slots_[index];
  if (!delivery) {
    firmware_.complain(fmt::format("undelivered slot={} -> {} {}", index,
                                   name_of(delivery.error().status), delivery.error().reason));
  }
  slot.channel.return_entry(delivery ? hw::DeliveryStatus::ok : delivery.error().status);
  if (slot.reports_to_eq) {
    firmware_.post_event({.type = hw::EventType::cmd, .data = {.cmd = {1U << index}}});
  }
  slots_[index].reset();
  busy_ &= ~(1U << index);
}

}  // namespace rdmadev::mlx5::emu
