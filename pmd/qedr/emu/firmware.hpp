// The firmware of the chip's processors, from the function's first doorbell until it is unloaded:
// the slow-path queue, and all that its ramrods make.
#pragma once

#include "pmd/qedr/emu/ethernet.hpp"
#include "pmd/qedr/emu/light_l2.hpp"
#include "pmd/qedr/emu/management.hpp"
#include "pmd/qedr/emu/roce.hpp"

namespace rdmadev::qedr::emu {

// For the keys that plan faults. Codes below 0x8000 are the management firmware's.
std::string_view command_name(uint16_t code);

class Firmware : public reserve::Allocated {
 public:
  Firmware(Card& card, Management& management);
  ~Firmware();

  // The offset of the first doorbell names the slow-path queue's context.
  Result<> start(uint64_t doorbell);

  // False if there is no such doorbell.
  bool ring(uint64_t offset, uint64_t value, unsigned size);
  // The driver may have made room in the event ring or a notification queue.
  void flush_events();
  bool step(Time now);
  Time next_deadline() const;

 private:
  bool has_ramrod() const { return consumed_ != produced_ && !stalled_; }
  bool run_ramrod(Time now);
  Result<> execute(Ramrod& ramrod);
  Result<> start_function(const Ramrod& ramrod);
  void complete(const Ramrod& ramrod, hw::RdmaReturn code);

  Card& card_;
  Management& management_;
  uint16_t cid_ = 0;
  Iova queue_{};
  uint16_t produced_ = 0;
  uint16_t consumed_ = 0;
  std::optional<Time> due_;
  bool stalled_ = false;
  bool started_ = false;
  // The shape of the doorbell BAR.
  unsigned context_shift_ = 0;
  uint64_t first_dpi_ = 0;
  unsigned dpi_shift_ = 0;

  std::optional<EventRing> events_;
  Keys keys_;
  std::unique_ptr<generic::Transport> transport_;
  std::optional<Roce> roce_;
  LightL2 light_l2_;
  Ethernet ethernet_;
};

}  // namespace rdmadev::qedr::emu
