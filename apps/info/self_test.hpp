// Traffic from a device to itself.
#pragma once

#include <cstdio>

#include "apps/common/device.hpp"

namespace info {

// Writes a line for each operation up to the first that fails, and says whether none did.
bool run_self_test(const app::Device& device, std::FILE* out);

}  // namespace info
