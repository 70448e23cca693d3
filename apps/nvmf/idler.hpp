// Spins while work is coming, and gives the CPU away as a lull grows.
#pragma once

#include <rte_pause.h>
#include <unistd.h>

#include <thread>

#include "lib/nvmf/poller.hpp"

namespace nvmf {

class Idler {
 public:
  void after(Activity activity, Time now) {
    using namespace std::chrono_literals;
    if (activity == Activity::busy) {
      last_work_ = now;
      return;
    }
    const auto lull = now - last_work_;
    if (lull < 20us) {
      rte_pause();
    } else if (lull < (activity == Activity::waiting ? 5ms : 1ms)) {
      std::this_thread::yield();
    } else {
      usleep(lull < 100ms || activity == Activity::waiting ? 50 : 1000);
    }
  }

 private:
  Time last_work_;
};

}  // namespace nvmf
