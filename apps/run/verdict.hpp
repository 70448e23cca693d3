// What the launcher says when its program has ended. A job may pass without ever using the device,
// as MPI does over shared memory, and its user should hear of that.
#pragma once

#include <filesystem>

namespace run {

struct VerdictOptions {
  bool stats = false;
  bool require_traffic = false;
  bool counts_packets = false;  // only an emulated device does
};

// Returns in the process that is to become the program. That is the caller's own, so that signals
// reach the program, unless an option needs the launcher to stay. The folder is for a small file.
void arrange_verdict(const VerdictOptions& options, const std::filesystem::path& folder);

}  // namespace run
