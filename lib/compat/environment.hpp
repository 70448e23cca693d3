// How rdmadev-run speaks to the libraries in the program that it starts.
#pragma once

#include <infiniband/umad.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace compat::environment {

// A device's place among the launcher's --dev options, from 0.
using DeviceNumber = unsigned;
inline constexpr unsigned most_devices = 8;

// Each device has its own of these three: see variable_for().
inline constexpr const char* device = "RDMADEV_RUN_DEVICE";
inline constexpr const char* name = "RDMADEV_RUN_NAME";
// For a process that finds the device taken. It lacks the keys of a place on the fabric.
inline constexpr const char* further_device = "RDMADEV_RUN_FURTHER_DEVICE";

// The fabric's folder, if the launcher has joined one.
inline constexpr const char* fabric = "RDMADEV_RUN_FABRIC";
// The folder of --counters.
inline constexpr const char* counters = "RDMADEV_RUN_COUNTERS";
inline constexpr size_t longest_counters_folder = 255;
// The file of the RunReport.
inline constexpr const char* report = "RDMADEV_RUN_REPORT";
// The number of the CPU for the progress thread, if the user has chosen one.
inline constexpr const char* progress_cpu = "RDMADEV_RUN_PROGRESS_CPU";
// These are on when they are set.
inline constexpr const char* wait_active = "RDMADEV_RUN_WAIT_ACTIVE";
inline constexpr const char* verbose = "RDMADEV_RUN_VERBOSE";
inline constexpr const char* sysfs = "RDMADEV_RUN_SYSFS";

// The device's number follows.
inline constexpr const char* default_name = "rdmadev";
// libibumad has the least room for it.
inline constexpr size_t longest_name = UMAD_CA_NAME_LEN - 1;

inline std::string keys_of_place(unsigned place, bool with_address) {
  return ",end=" + std::to_string(place) +
         (with_address ? ",ip=192.0.2." + std::to_string(place + 1) + "/24" : "");
}

// The first device has the plain variable, the second VARIABLE_1, and so on.
inline std::array<char, 48> variable_for(const char* variable, DeviceNumber number) {
  std::array<char, 48> text{};
  number == 0 ? std::snprintf(text.data(), text.size(), "%s", variable)
              : std::snprintf(text.data(), text.size(), "%s_%u", variable, number);
  return text;
}

inline const char* value_for(const char* variable, DeviceNumber number) {
  return std::getenv(variable_for(variable, number).data());
}

// What programs know a device by. It is a copy, since daemons overwrite their environment.
inline const char* name_of_device(DeviceNumber number) {
  static const auto copies = [] {
    std::array<std::array<char, longest_name + 1>, most_devices> names{};
    for (DeviceNumber each = 0; each < most_devices; ++each) {
      const char* const given = value_for(name, each);
      auto& text = names[each];
      given != nullptr ? std::snprintf(text.data(), text.size(), "%s", given)
                       : std::snprintf(text.data(), text.size(), "%s%u", default_name, each);
    }
    return names;
  }();
  return copies[number].data();
}

}  // namespace compat::environment
