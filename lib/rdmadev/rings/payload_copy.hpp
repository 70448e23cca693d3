// Copying the few bytes that travel inside a WQE or a CQE.
#pragma once

#include "lib/base/vector.hpp"

namespace rdmadev {

// Any number of bytes, with no call, and no read past them. A loop around it keeps its registers.
inline void copy_payload(std::byte* to, const std::byte* from, size_t size) {
  const auto copy = [&]<class Piece>(Piece, auto... offsets) {
    (store(to + offsets, load<Piece>(from + offsets)), ...);
  };
  if (size > 32) {
    copy(Vector8{}, 0, 16, size - 32, size - 16);
    if (size > 64) {
      copy(Vector8{}, 32, 48);
      for (size_t end = size - 32; end > 64; end -= 64) {
        copy(Vector8{}, end - 16, end - 32, end - 48, end - 64);
      }
    }
  } else if (size > 16) {
    copy(Vector8{}, 0, size - 16);
  } else if (size >= 8) [[likely]] {
    copy(uint64_t{}, 0, size - 8);
  } else if (size >= 4) {
    copy(uint32_t{}, 0, size - 4);
  } else if (size != 0) {
    copy(uint8_t{}, 0, size / 2, size - 1);
  }
}

}  // namespace rdmadev
