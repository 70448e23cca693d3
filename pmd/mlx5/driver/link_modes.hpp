// The speeds of Ethernet link modes, and which of them the port may use.
#pragma once

#include "pmd/mlx5/driver/port_registers.hpp"

namespace rdmadev::mlx5 {

// In Mb/s. 0 if the link is down, or in a mode that the driver does not know.
Result<uint32_t> read_speed(Firmware& firmware);
Result<> describe_link_modes(Firmware& firmware, rdmadev_ethernet_info& info);

// Adds the write for speed= and autoneg=.
Result<> plan_speed(Firmware& firmware, const EthernetSettings& settings, PortChanges& changes);

}  // namespace rdmadev::mlx5
