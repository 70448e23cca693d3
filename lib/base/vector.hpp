// 16-byte vectors, which every CPU that DPDK supports can shuffle in one instruction.
#pragma once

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

}  // namespace rdmadev
