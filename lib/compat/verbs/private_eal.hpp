// libibverbs has its own hidden copy of DPDK, so it does not matter which DPDK the program has, or
// what the program does with it. Only an emulated card on a DPDK port starts that copy's EAL.
#pragma once

#include <string>

namespace compat {

bool needs_eal(const std::string& device_spec);

// Once in a process. It returns why it has failed, or else nothing.
std::string start_private_eal();

}  // namespace compat
