// Power-of-two arithmetic.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

namespace rdmadev {

constexpr uint64_t align_down(uint64_t value, uint64_t alignment) {
  return value & ~(alignment - 1);
}

constexpr uint64_t align_up(uint64_t value, uint64_t alignment) {
  return align_down(value + alignment - 1, alignment);
}

constexpr uint64_t divide_up(uint64_t value, uint64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr unsigned log2_floor(uint64_t value) { return std::bit_width(value | 1) - 1; }
constexpr unsigned log2_ceil(uint64_t value) { return value <= 1 ? 0 : std::bit_width(value - 1); }

template <class Enum>
constexpr auto to_underlying(Enum value) {
  return static_cast<std::underlying_type_t<Enum>>(value);
}

}  // namespace rdmadev
