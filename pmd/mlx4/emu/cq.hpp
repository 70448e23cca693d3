// Completion queues and their commands.
#pragma once

#include "pmd/mlx4/emu/card.hpp"
#include "pmd/mlx4/hw/cq.hpp"

namespace rdmadev::mlx4::emu {

class Cq {
 public:
  struct Parts {
    IcmContext<hw::CqContext> context;
    ProducerRing ring;
    DoorbellRecord consumer;
    std::shared_ptr<EventQueue> eq;
  };

  Cq(uint32_t number, const Events& events, ConstView<hw::CqContext> settings, Parts parts);

  // Adds the owner bit. False if the queue has overrun or cannot be written, which lasts.
  bool push(const hw::Cqe& cqe, bool solicited) {
    if (!has_room() || !parts_.ring.write(produced_, reinterpret_cast<const std::byte*>(&cqe)))
        [[unlikely]] {
      return fail();
    }
    ++produced_;
    if (solicited) [[unlikely]] {
      solicited_end_ = produced_;
    }
    if (state_ != hw::CqArmState::fired && (solicited || state_ == hw::CqArmState::armed))
        [[unlikely]] {
      fire();
    }
    return true;
  }

  // False for a doorbell on another UAR than the CQ's.
  bool arm(uint32_t uar, const hw::CqArmDoorbell& doorbell);
  Result<> resize(ConstView<hw::CqContext> request, ProducerRing ring);
  Result<> moderate(ConstView<hw::CqContext> request) const;
  Result<Record<hw::CqContext>> query() const;

 private:
  uint32_t since(uint32_t index) const { return (produced_ - index) & hw::cq_counter_mask; }
  bool has_room() {
    if (since(consumed_) >= parts_.ring.size()) [[unlikely]] {
      consumed_ = ignores_overrun_ ? produced_ : parts_.consumer.read().value_or(consumed_);
    }
    return since(consumed_) < parts_.ring.size() && status_ == hw::CqStatus::ok;
  }
  void fire();
  bool fail();

  uint32_t number_;
  const Events& events_;
  Parts parts_;
  uint32_t uar_;
  bool ignores_overrun_;
  uint32_t produced_ = 0;
  uint32_t consumed_ = 0;   // as last read from the doorbell record
  uint32_t announced_ = 0;  // produced_ at the last event
  std::optional<uint32_t> solicited_end_;
  hw::CqStatus status_ = hw::CqStatus::ok;
  hw::CqArmState state_ = hw::CqArmState::fired;
  uint32_t armed_sequence_ = 0;
  std::optional<uint32_t> fired_sequence_;
};

class Cqs {
 public:
  Cqs(const Card& card, CommandTable& commands);

  const ObjectTable<Cq>& table() const { return table_; }

 private:
  Result<ProducerRing> ring_of(ConstView<hw::CqContext> request) const;
  Result<> create(Command& command);
  Result<> modify(Command& command);

  const Card& card_;
  ObjectTable<Cq> table_;
};

}  // namespace rdmadev::mlx4::emu
