// Some libraries look for the device under /dev and /sys before they ask libibverbs.
#pragma once

namespace run {

// Moves this process into a mount namespace of its own, in which they find it.
void show_kernel_paths(bool is_roce_v2);

}  // namespace run
