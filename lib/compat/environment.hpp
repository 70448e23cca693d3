// How rdmadev-run speaks to the libraries in the program that it starts.
#pragma once

#include <infiniband/umad.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <string>

namespace compat::environment {

inline constexpr const char* device = "RDMADEV_RUN_DEVICE";
inline constexpr const char* name = "RDMADEV_RUN_NAME";
// The fabric's folder, if the launcher has joined one.
inline constexpr const char* fabric = "RDMADEV_RUN_FABRIC";
// For a process that finds the device taken. It lacks the keys of a place on that fabric.
inline constexpr const char* further_device = "RDMADEV_RUN_FURTHER_DEVICE";
// The file of the RunReport.
inline constexpr const char* report = "RDMADEV_RUN_REPORT";
// The number of the CPU for the progress thread, if the user has chosen one.
inline constexpr const char* progress_cpu = "RDMADEV_RUN_PROGRESS_CPU";
// These are on when they are set.
inline constexpr const char* wait_active = "RDMADEV_RUN_WAIT_ACTIVE";
inline constexpr const char* verbose = "RDMADEV_RUN_VERBOSE";
inline constexpr const char* sysfs = "RDMADEV_RUN_SYSFS";

inline constexpr const char* default_name = "rdmadev0";
// libibumad has the least room for it.
inline constexpr size_t longest_name = UMAD_CA_NAME_LEN - 1;

inline std::string keys_of_place(unsigned place, bool with_address) {
  return ",end=" + std::to_string(place) +
         (with_address ? ",ip=192.0.2." + std::to_string(place + 1) + "/24" : "");
}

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
