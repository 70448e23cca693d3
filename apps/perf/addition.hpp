// The fetch-and-add of the atomic tests.
#pragma once

#include <cstring>

#include "apps/perf/endpoint.hpp"
#include "apps/perf/failure.hpp"

namespace perf {

// Changes every byte of the sum, and carries between them.
constexpr uint64_t addend = 0x0123456789abcdef;

// For a request that Endpoint::request() has made.
inline void give_addend(rdmadev_send_wr& request) {
  request.wr.atomic = {request.wr.rdma.remote_addr, request.wr.rdma.rkey, addend, 0};
}

// Fails the run unless the bytes hold the sum of that many additions.
inline void verify_sum(std::span<const std::byte> bytes, uint64_t additions) {
  uint64_t fetched = 0;
  std::memcpy(&fetched, bytes.data(), sizeof fetched);
  if (fetched != additions * addend) {
    fail("verification failed: addition {} fetched {:#x}, not {:#x}", additions, fetched,
         additions * addend);
  }
}

}  // namespace perf
