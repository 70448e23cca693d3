// What callgrind counts, on this driver and on libibverbs alike: the instructions inside the calls
// that counted_post() and counted_poll() make. The device works between the two, so no poll is
// empty.
#pragma once

#include <fmt/core.h>
#include <valgrind/callgrind.h>

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string_view>

namespace cost {

// Signalled, of 64 bytes in one element. A SEND lands in a shared receive queue, and its cost
// includes posting and polling that receive.
enum class Work : uint8_t { write, send };

constexpr uint32_t message_size = 64;
constexpr uint16_t largest_burst = 32;
constexpr uint32_t depth = 256;

inline void require(bool condition, std::string_view what) {
  if (!condition) {
    throw std::runtime_error(fmt::format("cannot {}", what));
  }
}

// A Rig has a QP that is connected to itself, with a CQ for each of its queues.
template <class Rig>
void count(Rig& rig, std::string_view style, unsigned rounds) {
  CALLGRIND_START_INSTRUMENTATION;
  for (const Work work : {Work::write, Work::send}) {
    for (const uint16_t burst : {uint16_t{1}, largest_burst}) {
      // The first round binds the libraries' symbols.
      for (unsigned round = 0; round <= rounds; ++round) {
        if (round == 1) {
          CALLGRIND_ZERO_STATS;
        }
        require(rig.counted_post(work, burst), "post");
        rig.let_device_finish();
        require(rig.counted_poll(work, burst), "take every completion in one poll");
      }
      const std::string name = fmt::format("{} {} {} {}", work == Work::write ? "write" : "send",
                                           burst, style, rounds * burst);
      CALLGRIND_DUMP_STATS_AT(name.c_str());
    }
  }
}

}  // namespace cost
