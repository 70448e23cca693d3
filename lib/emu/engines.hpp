// An engine is one instance of the emulated transport, with its own QPs and port queues. A card may
// run several in parallel, and docs/transport.md says what they share.
#pragma once

#include <cstdint>
#include <mutex>

#include "lib/emu/step_lock.hpp"

namespace rdmadev::emu {

// The engine that this thread is running. The card's host sets it.
inline thread_local unsigned stepping_engine = 0;

struct Engines {
  static constexpr unsigned most = 16;

  unsigned count = 1;
  unsigned qp_shift = 0;  // a QP's number names its engine, in the bits from here on

  unsigned of_qp(uint32_t number) const { return (number >> qp_shift) % count; }
  // An index, below `most`, for state that must not be shared.
  unsigned current() const { return count == 1 ? 0 : stepping_engine; }
};

// For an object that QPs of different engines may use. It costs nothing with one engine.
class SharedObjectLock {
 public:
  explicit SharedObjectLock(const Engines& engines) : needed_(engines.count > 1) {}

  void lock() {
    if (needed_) [[unlikely]] {
      lock_.lock();
    }
  }
  void unlock() { lock_.unlock(); }

 private:
  bool needed_;
  StepLock lock_;
};

}  // namespace rdmadev::emu
