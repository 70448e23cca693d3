// The management firmware: its shared memory, its mailbox and the link.
#pragma once

#include "pmd/qedr/emu/card.hpp"
#include "pmd/qedr/hw/mfw.hpp"

namespace rdmadev::qedr::emu {

class Management {
 public:
  // It calls `stop_function` when the driver resets or unloads the function.
  Management(Card& card, std::function<void()> stop_function);
  ~Management() { card_.port.on_link_change({}); }

  void power_on();
  // After the host has written to its memory.
  void notice_write(uint32_t address);
  bool step(Time now);
  Time next_deadline() const { return commanded_ ? due_.value_or(Time{}) : never; }

  bool has_driver() const { return loaded_; }
  void crash();

 private:
  using Mailbox = View<hw::DriverMailbox>;

  hw::MfwResponse execute(hw::MfwCommand command, Mailbox mailbox);
  hw::MfwResponse load(Mailbox mailbox);
  hw::MfwResponse grant(Mailbox mailbox);
  void unload();
  void report_link();
  void announce(hw::MfwMessage message);
  void update_attention();

  Card& card_;
  std::function<void()> stop_function_;
  bool loaded_ = false;
  bool commanded_ = false;
  std::optional<Time> due_;
};

}  // namespace rdmadev::qedr::emu
