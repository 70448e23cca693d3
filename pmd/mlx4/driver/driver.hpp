// The poll-mode driver for ConnectX-3 and ConnectX-3 Pro.
#pragma once

#include "lib/rdmadev/pmd.hpp"

namespace rdmadev::mlx4 {

bool drives(PciId id);
std::unique_ptr<Hca> make_hca(Device& device, Settings settings);

}  // namespace rdmadev::mlx4
