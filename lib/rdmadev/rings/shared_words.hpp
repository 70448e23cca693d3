// The words in host memory by which a driver and a device hand entries to each other. The callers'
// I/O barriers are what order the device's view. Atomics cost nothing more on x86, and let
// ThreadSanitizer follow an emulated device.
#pragma once

#include <cstdint>

#include "lib/base/endian.hpp"

namespace rdmadev {

inline uint8_t read_owner_byte(const uint8_t& byte) {
  return __atomic_load_n(&byte, __ATOMIC_ACQUIRE);
}

inline void write_doorbell_record(void* record, Be32 counter) {
  __atomic_store_n(static_cast<uint32_t*>(record), counter.raw(), __ATOMIC_RELEASE);
}

}  // namespace rdmadev
