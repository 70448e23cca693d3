// How rdmadev-run speaks to the libraries in the program that it starts.
#pragma once

#include <infiniband/umad.h>

#include <array>
#include <cstdlib>
#include <cstring>

namespace compat::environment {

inline constexpr const char* device = "RDMADEV_RUN_DEVICE";
inline constexpr const char* name = "RDMADEV_RUN_NAME";
// These are on when they are set.
inline constexpr const char* wait_active = "RDMADEV_RUN_WAIT_ACTIVE";
inline constexpr const char* verbose = "RDMADEV_RUN_VERBOSE";
inline constexpr const char* sysfs = "RDMADEV_RUN_SYSFS";

inline constexpr const char* default_name = "rdmadev0";
// libibumad has the least room for it.
inline constexpr size_t longest_name = UMAD_CA_NAME_LEN - 1;

// What programs know the device by. It is a copy, since daemons overwrite their environment.
inline const char* device_name() {
  static const auto copy = [] {
    std::array<char, longest_name + 1> text{};
    const char* const given = std::getenv(name);
    std::strncpy(text.data(), given != nullptr ? given : default_name, longest_name);
    return text;
  }();
  return copy.data();
}

}  // namespace compat::environment
