// How rdmadev-run speaks to the libraries in the program that it starts.
#pragma once

namespace compat::environment {

inline constexpr const char* device = "RDMADEV_RUN_DEVICE";
// These two are on when they are set.
inline constexpr const char* wait_active = "RDMADEV_RUN_WAIT_ACTIVE";
inline constexpr const char* verbose = "RDMADEV_RUN_VERBOSE";

// What programs know the device by.
inline constexpr const char* device_name = "rdmadev0";

}  // namespace compat::environment
