// 16-byte vectors, which every CPU that DPDK supports can shuffle in one instruction.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "lib/base/endian.hpp"

namespace rdmadev {

using Vector8 [[gnu::vector_size(16)]] = uint8_t;
using Vector16 [[gnu::vector_size(16)]] = uint16_t;
using Vector32 [[gnu::vector_size(16)]] = uint32_t;
using Vector64 [[gnu::vector_size(16)]] = uint64_t;

// Each index names the byte to take.
template <int... indexes>
Vector8 pick_bytes(auto vector) {
  const auto bytes = std::bit_cast<Vector8>(vector);
  return __builtin_shufflevector(bytes, bytes, indexes...);
}

inline Vector8 to_big_endian(Vector32 words) {
  return pick_bytes<3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12>(words);
}

// Any number of bytes, with no call, and no read past them. A loop around it keeps its registers.
inline void copy_bytes(std::byte* to, const std::byte* from, size_t size) {
  const auto copy = [&]<class Piece>(Piece, size_t offset) {
    store(to + offset, load<Piece>(from + offset));
  };
  const auto ends = [&](auto piece) {
    copy(piece, 0);
    copy(piece, size - sizeof piece);
  };
  using Bytes32 = std::array<std::byte, 32>;
  using Bytes64 = std::array<std::byte, 64>;
  if (size <= 16) {
    if (size >= 8) [[likely]] {
      ends(uint64_t{});
    } else if (size >= 4) {
      ends(uint32_t{});
    } else if (size != 0) {
      copy(uint8_t{}, size / 2);
      ends(uint8_t{});
    }
  } else if (size <= 32) {
    ends(Vector8{});
  } else if (size <= 64) {
    ends(Bytes32{});
  } else {
    size_t offset = size - 64;
    do {
      copy(Bytes64{}, offset);
    } while (static_cast<ptrdiff_t>(offset -= 64) > 0);
    copy(Bytes64{}, 0);
  }
}

}  // namespace rdmadev
