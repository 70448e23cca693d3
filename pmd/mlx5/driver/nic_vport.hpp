// The function's own end of an Ethernet port: its context, and the addresses that it receives.
#pragma once

#include "pmd/mlx5/driver/firmware.hpp"
#include "pmd/mlx5/hw/vport.hpp"

namespace rdmadev::mlx5 {

Result<Record<hw::NicVportContext>> query_nic_vport(Firmware& firmware);

// Replaces one of the lists. The card's switch gives a virtual function only what they name.
Result<> set_allowed_list(Firmware& firmware, hw::AllowedListType type,
                          const std::vector<uint64_t>& entries);

}  // namespace rdmadev::mlx5
