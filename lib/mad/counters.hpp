// What a device's MAD agent has done.
#pragma once

#include <cstdint>

namespace rdmadev::mad {

struct Counters {
  uint64_t sent = 0;
  uint64_t received = 0;
  uint64_t relayed = 0;    // to the firmware
  uint64_t unserved = 0;   // requests that no agent serves
  uint64_t unmatched = 0;  // responses, segments and ACKs that belong to nothing under way
  uint64_t malformed = 0;
  uint64_t dropped = 0;  // a queue was full, or there was no way to the peer
  uint64_t retries = 0;
  uint64_t timeouts = 0;

  // RMPP: whole transfers, then segments, then STOPs and ABORTs in either direction.
  uint64_t rmpp_sent = 0;
  uint64_t rmpp_received = 0;
  uint64_t rmpp_resent_segments = 0;
  uint64_t rmpp_duplicate_segments = 0;
  uint64_t rmpp_stops = 0;
  uint64_t rmpp_aborts = 0;

  // These two fall as well as rise.
  uint64_t reassembly_bytes = 0;
  uint64_t buffer_bytes = 0;
};

}  // namespace rdmadev::mad
