// How two runs find each other: each takes one end of a fabric, in a folder that is the user's own.
#pragma once

#include <filesystem>
#include <string>

namespace run {

struct Seat {
  std::filesystem::path fabric;
  unsigned end;
};

// The name must be fit for a file. The seat stays taken until this process, the program that it
// becomes and their children have ended.
Seat take_seat(const std::string& fabric_name);

}  // namespace run
