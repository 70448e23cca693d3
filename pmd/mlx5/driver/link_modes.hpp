// The speeds of Ethernet link modes.
#pragma once

#include "pmd/mlx5/hw/access_register.hpp"

namespace rdmadev::mlx5 {

// In Mb/s. 0 if the link is down, or in a mode that the driver does not know.
uint32_t operating_speed(ConstView<hw::PtysReg> link);

}  // namespace rdmadev::mlx5
