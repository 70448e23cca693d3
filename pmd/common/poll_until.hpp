// Waiting for a register, or for a word that the card writes by DMA. To wait for a command, use
// Device::run(), which also serves the card's events.
#pragma once

#include <thread>

#include "lib/rdmadev/device.hpp"

namespace rdmadev {

// `is_done` returns a bool or a Result<bool>. The result is false if the time has run out. With no
// interval, the thread only yields between two tries.
template <class IsDone>
Result<bool> poll_until(Device& device, Duration limit, Duration interval, const IsDone& is_done) {
  for (Deadline deadline{limit};;
       interval == Duration::zero() ? std::this_thread::yield() : sleep_for(interval)) {
    RDMADEV_TRY(device.check_running());
    // The clock comes first: this thread may be held up after it has looked at the card.
    const bool overdue = deadline.has_passed();
    device.function().step();
    if (Result<bool> done = is_done(); !done || *done || overdue) {
      return done;
    }
  }
}

}  // namespace rdmadev
