// A run reserves a place on its fabric as it starts, so that runs get their addresses in that order
// however late their programs open the device.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace run {

struct Place {
  std::filesystem::path fabric;
  unsigned number;  // from 0
};

// It stays reserved until this process, the program that it becomes and their children have ended.
Place reserve_place(const std::string& fabric, std::optional<unsigned> wanted);

}  // namespace run
