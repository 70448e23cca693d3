// Makes the checks of a frame right again, after a test has changed it.
#pragma once

#include "lib/wire/icrc.hpp"
#include "lib/wire/parse.hpp"

namespace rdmadev::test {

inline void reseal_ipv4(std::byte* header) {
  std::byte* const checksum = header + offsetof(wire::Ipv4Header, checksum);
  store(checksum, uint16_t{0});
  store(checksum, wire::fold_checksum(wire::sum_ipv4_header(header)));
}

}  // namespace rdmadev::test
