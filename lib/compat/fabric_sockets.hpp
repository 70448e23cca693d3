// What rdmadev-run, libibverbs and the library that the launcher preloads agree on.
#pragma once

#include <cstdint>

namespace compat::fabric_sockets {

inline constexpr const char* file = "librdmadev-sockets.so";

// The loopback address that stands in for the address that the launcher has reserved. Without it
// the preloaded library changes nothing.
inline constexpr const char* variable = "RDMADEV_RUN_LOOPBACK";

// Addresses are in host order. The last byte is the member's number.
inline constexpr uint32_t network = 0xc0000200;  // 192.0.2.0
inline constexpr uint32_t netmask = 0xffffff00;

inline constexpr const char* interface_name = "rdmafabric";

// The preloaded library is not AddressSanitizer's rival for any function of the heap.
inline constexpr const char* sanitizer_option = "verify_asan_link_order=0";

}  // namespace compat::fabric_sockets

// In libibverbs: the number of the first device on its fabric, or 0 if it cannot be opened.
extern "C" unsigned rdmadev_compat_member_number();
