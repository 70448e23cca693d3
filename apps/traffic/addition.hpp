// The fetch-and-add of the atomic tests.
#pragma once

#include <cstring>

#include "apps/traffic/endpoint.hpp"

namespace traffic {

// Changes every byte of the sum, and carries between them.
constexpr uint64_t addend = 0x0123456789abcdef;

// For a request that Endpoint::request() has made.
inline void give_addend(rdmadev_send_wr& request) {
  request.wr.atomic = {request.wr.rdma.remote_addr, request.wr.rdma.rkey, addend, 0};
}

inline uint64_t sum_in(std::span<const std::byte> bytes) {
  uint64_t sum = 0;
  std::memcpy(&sum, bytes.data(), sizeof sum);
  return sum;
}

// Fails the run unless the bytes hold the sum of that many additions.
inline void verify_sum(std::span<const std::byte> bytes, uint64_t additions) {
  if (const uint64_t fetched = sum_in(bytes); fetched != additions * addend) {
    fail("verification failed: addition {} fetched {:#x}, not {:#x}", additions, fetched,
         additions * addend);
  }
}

}  // namespace traffic
