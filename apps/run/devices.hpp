// Turns the options about devices into what the libraries open.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace run {

// The Nth name and the Nth place are for the Nth device. Later devices may have none.
struct DeviceOptions {
  std::vector<std::string> specs;
  std::vector<std::string> names;
  std::vector<unsigned> places;
  std::optional<std::string> fabric;
  std::optional<std::string> link;
};

inline bool is_emulated(const std::string& spec) { return spec.starts_with("emu_"); }

// Adds the default device and the default names, and refuses options that do not fit together.
void complete(DeviceOptions& options);

// Reserves places on the fabric, and describes the devices in the environment. It gives their whole
// specifications. The folder is that of our libraries.
std::vector<std::string> publish_devices(const DeviceOptions& options,
                                         const std::filesystem::path& libraries);

}  // namespace run
