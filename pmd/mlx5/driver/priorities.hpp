// An Ethernet port's priorities: which are lossless, and how a packet gets its own.
#pragma once

#include "pmd/mlx5/driver/port_registers.hpp"

namespace rdmadev::mlx5 {

// Empty if the firmware keeps the register from this function.
Result<std::optional<Record<hw::PfccReg>>> read_flow_control(Firmware& firmware);
// The default map on a port that has none.
Result<DscpMap> read_dscp_map(Firmware& firmware, const PortFeatures& features);
Result<> describe_priorities(Firmware& firmware, const PortFeatures& features,
                             rdmadev_ethernet_info& info);

// Add the writes for pfc=, and for trust= and dscp_map=.
Result<> plan_pfc(Firmware& firmware, const EthernetSettings& settings, PortChanges& changes);
Result<> plan_trust(Firmware& firmware, const PortFeatures& features,
                    const EthernetSettings& settings, PortChanges& changes);

}  // namespace rdmadev::mlx5
