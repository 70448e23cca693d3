// The poll-mode driver for ConnectX-4 and later.
#pragma once

#include "lib/rdmadev/pmd.hpp"

namespace rdmadev::mlx5 {

bool drives(PciId id);
std::unique_ptr<Hca> make_hca(Device& device, Settings settings);

}  // namespace rdmadev::mlx5
