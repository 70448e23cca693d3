// For RapidCheck's properties.
#pragma once

#include <rapidcheck.h>

namespace rdmadev {

// Any value from low to high, both included, however small the case.
inline uint64_t pick(uint64_t low, uint64_t high) {
  return *rc::gen::resize(100, rc::gen::inRange<uint64_t>(low, high + 1));
}

}  // namespace rdmadev
