// Event queues, and which of them gets each type of event.
#pragma once

#include "pmd/mlx4/emu/object_table.hpp"
#include "pmd/mlx4/emu/translation.hpp"
#include "pmd/mlx4/hw/eq.hpp"

namespace rdmadev::mlx4::emu {

// An event about a QP, CQ or SRQ, or the start of any other.
Record<hw::Eqe> make_event(hw::EventType type, uint32_t number = 0);

class EventQueue {
 public:
  EventQueue(uint32_t number, generic::PciHost& host, IcmContext<hw::EqContext> context,
             ConstView<hw::EqContext> settings, ProducerRing ring);

  void post(const Record<hw::Eqe>& event);
  void ring(uint32_t doorbell);
  Result<Record<hw::EqContext>> query() const;

 private:
  uint32_t pending() const;
  void interrupt_if_due();

  uint32_t number_;
  generic::PciHost& host_;
  IcmContext<hw::EqContext> context_;
  ProducerRing ring_;
  uint32_t vector_;
  hw::EqState state_;
  bool ignores_overrun_;
  bool failed_ = false;
  uint32_t produced_ = 0;
  uint32_t consumed_ = 0;
};

class Events {
 public:
  Events(generic::PciHost& host, Icm& icm, const Profile& profile, CommandTable& commands);

  const ObjectTable<EventQueue>& queues() const { return queues_; }
  // False if no EQ is mapped to its type.
  bool post(const Record<hw::Eqe>& event) const;

 private:
  Result<> create(Command& command);
  Result<> map(const Command& command);

  generic::PciHost& host_;
  Icm& icm_;
  const Profile& profile_;
  ObjectTable<EventQueue> queues_;
  std::array<std::weak_ptr<EventQueue>, 64> by_type_;
};

}  // namespace rdmadev::mlx4::emu
