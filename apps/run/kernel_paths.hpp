// Tools and libraries look for the device under /dev and /sys, beside asking libibverbs.
#pragma once

#include <filesystem>
#include <string>

namespace run {

// Moves this process into a mount namespace of its own, in which they find it. The environment must
// be ready, since our libibverbs describes the device there.
void show_kernel_paths(const std::string& device_name, const std::filesystem::path& libibverbs);

}  // namespace run
