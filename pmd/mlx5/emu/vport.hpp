// The function's port as the firmware presents it: state, addresses and port registers.
#pragma once

#include <optional>

#include "pmd/mlx5/hw/capabilities.hpp"
#include "pmd/mlx5/hw/vport.hpp"

namespace rdmadev::mlx5::emu {

struct RoceAddress {
  std::array<uint8_t, 16> gid;
  std::array<uint8_t, 6> mac;
  std::optional<uint16_t> vlan;
  hw::RoceL3Type l3_type;
};

class Vport {
 public:
  hw::PortType type() const;
  bool roce_enabled() const;
  // Null for an empty entry.
  const RoceAddress* roce_address(uint32_t index) const;
  uint16_t lid() const;
};

}  // namespace rdmadev::mlx5::emu
