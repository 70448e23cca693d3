// An InfiniBand port's answers to performance management.
#pragma once

#include "lib/emu/port.hpp"
#include "lib/wire/mad_attributes.hpp"

namespace rdmadev::emu {

// Zeros are its first state.
struct PerformanceAgent {
  // What the port has counted since power-on.
  struct Totals {
    TrafficCount sent;
    TrafficCount received;
    uint64_t receive_errors;
  };

  // Writes the answer over the MAD's data, and returns its status.
  uint16_t answer(wire::PerformanceAttribute attribute, bool set, std::span<std::byte> data,
                  const Totals& totals, unsigned highest_port);

  // The totals when each counter was last cleared.
  std::array<uint64_t, 16> cleared;
  std::array<uint64_t, 6> cleared_extended;
};

}  // namespace rdmadev::emu
