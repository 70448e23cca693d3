// Protocol code takes a Time as an argument and never reads the clock, so that a run can be
// replayed.
#pragma once

#include <chrono>

namespace rdmadev {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

inline constexpr Time never = Time::max();

}  // namespace rdmadev
