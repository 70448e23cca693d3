// The invariant CRC: a CRC-32 of a packet with ones in place of the fields that a hop may change.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "lib/wire/address.hpp"

namespace rdmadev::wire {

// The covered bytes begin with the LRH or, on Ethernet, with any 8 bytes before the IP header.
// They hold at least the headers through the BTH, and end before the ICRC at a multiple of 4.
// The result is stored little-endian.
uint32_t icrc(Network network, std::span<const std::byte> covered);

// What icrc() falls back on where the CPU has no carry-less multiplication.
uint32_t portable_icrc(Network network, std::span<const std::byte> covered);

}  // namespace rdmadev::wire
