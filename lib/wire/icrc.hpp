// The invariant CRC: a CRC-32 of a packet with ones in place of the fields that a hop may change.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "lib/wire/address.hpp"

namespace rdmadev::wire {

// Sizes are multiples of 4. A result is stored little-endian.
struct Icrc {
  // The covered bytes begin with the LRH or, on Ethernet, with any 8 bytes before the IP header.
  // They hold at least the headers through the BTH.
  uint32_t (*compute)(Network network, std::span<const std::byte> covered);
  // Copies more bytes, at least 4, and extends a result over them.
  uint32_t (*copy)(uint32_t crc, std::span<const std::byte> from, std::byte* to);
};

extern const Icrc icrc;

// Those that this CPU can run, from the portable one to the fastest, which is icrc.
std::vector<Icrc> icrc_variants();

}  // namespace rdmadev::wire
