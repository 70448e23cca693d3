// Tools and libraries look for devices under /dev and /sys, beside asking libibverbs.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace run {

// Moves this process into a mount namespace of its own, in which they find them. The environment
// must be ready, since our libibverbs describes them there.
void show_kernel_paths(const std::vector<std::string>& device_names,
                       const std::filesystem::path& libibverbs);

}  // namespace run
