// Protocol code takes a Time as an argument and never reads the clock, so that a run can be
// replayed.
#pragma once

#include <chrono>
#include <ctime>

namespace rdmadev {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

inline constexpr Time never = Time::max();

// std::this_thread::sleep_for never ends under frequent signals, such as a tap port's: the kernel
// adds its timer slack to what is left after each.
inline void sleep_for(Duration time) {
  for (const Time end = Clock::now() + time; time > Duration{}; time = end - Clock::now()) {
    const timespec left{time / std::chrono::seconds{1}, (time % std::chrono::seconds{1}).count()};
    if (nanosleep(&left, nullptr) == 0) {
      return;
    }
  }
}

}  // namespace rdmadev
