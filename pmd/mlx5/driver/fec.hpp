// An Ethernet link's forward error correction.
#pragma once

#include "pmd/mlx5/driver/port_registers.hpp"

namespace rdmadev::mlx5 {

Result<> describe_fec(Firmware& firmware, const PortFeatures& features,
                      rdmadev_ethernet_info& info);

// Adds the write for fec=.
Result<> plan_fec(Firmware& firmware, const PortFeatures& features,
                  const EthernetSettings& settings, PortChanges& changes);

}  // namespace rdmadev::mlx5
