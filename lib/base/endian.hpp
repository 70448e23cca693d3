// Integers stored in a device's or a wire's byte order.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>

namespace rdmadev {

static_assert(std::endian::native == std::endian::little);

template <std::unsigned_integral T>
constexpr T byte_swap(T value) {
  if constexpr (sizeof(T) == 2) {
    return __builtin_bswap16(value);
  } else if constexpr (sizeof(T) == 4) {
    return __builtin_bswap32(value);
  } else {
    static_assert(sizeof(T) == 8);
    return __builtin_bswap64(value);
  }
}

// Converts on assignment and on reading, so that only raw() shows the stored order.
template <std::unsigned_integral T>
class BigEndian {
 public:
  BigEndian() = default;
  constexpr BigEndian(T host) : raw_(byte_swap(host)) {}

  static constexpr BigEndian from_raw(T raw) { return std::bit_cast<BigEndian>(raw); }

  constexpr operator T() const { return value(); }
  constexpr T value() const { return byte_swap(raw_); }
  constexpr T raw() const { return raw_; }

 private:
  T raw_;
};

using Be16 = BigEndian<uint16_t>;
using Be32 = BigEndian<uint32_t>;
using Be64 = BigEndian<uint64_t>;

// Reads or writes a plain value at any alignment.
template <class T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(void* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
}

}  // namespace rdmadev
