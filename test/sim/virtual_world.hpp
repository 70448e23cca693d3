// The clock and the random numbers of everything that is linked into this program. The linker
// sends the library's calls here, so the code under test is the code that users run.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <span>
#include <vector>

#include "lib/base/clock.hpp"

namespace rdmadev::sim {

using namespace std::chrono_literals;

using Bytes = std::vector<std::byte>;

void begin_world(uint64_t seed);
void pass_time(Duration time);

// The standard's distributions differ between libraries, so a seed would not replay everywhere.
uint64_t below(uint64_t limit);
inline bool happens(double probability) {
  return static_cast<double>(below(1'000'000)) < probability * 1e6;
}
inline Duration up_to(Duration longest) { return Duration{below(longest.count()) + 1}; }

// Bytes that follow from a name and their place.
void fill(std::span<std::byte> bytes, uint64_t name);
bool holds(std::span<const std::byte> bytes, uint64_t name);

// Ends the program. In virtual time, it first prints the seed that replays it.
[[noreturn]] void report_violation(std::string_view text);

template <class... Arguments>
void insist(bool invariant, fmt::format_string<Arguments...> text, Arguments&&... arguments) {
  if (!invariant) {
    report_violation(fmt::format(text, std::forward<Arguments>(arguments)...));
  }
}

}  // namespace rdmadev::sim
