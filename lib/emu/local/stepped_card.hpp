// An emulated card in this process works only while a thread steps it. Usually one thread sleeps in
// rdmadev_wait(), and every doorbell and packet wakes it. Through this interface other threads step
// the card in its place, which saves those wake-ups.
#pragma once

#include "lib/base/clock.hpp"

namespace rdmadev::emu {

class SteppedCard {
 public:
  // These four are for one thread at a time. From take_over() to hand_back(), the sleeper is not
  // woken for the caller's doorbells, steps and events, nor for packets if the link can avoid that.
  virtual void take_over() = 0;
  // Whether the caller has had any of those three since it last asked.
  virtual bool had_work() = 0;
  // How many messages have come from peers. ACKs and responses are not among them.
  virtual uint64_t requests_received() = 0;
  // False if the card has work that the sleeper will not wake for in time. The caller then takes
  // over again, or wakes it.
  [[nodiscard]] virtual bool hand_back() = 0;

  virtual void wake_sleeper() = 0;

  // The sleeper calls these two. While other threads poll the card, only the driver's events and
  // wake_sleeper() end its sleep.
  virtual void set_polled(bool is_polled) = 0;
  virtual void sleep_while_polled(Duration longest) = 0;

 protected:
  ~SteppedCard() = default;
};

}  // namespace rdmadev::emu
