// For the key log_model=1: logs what the card says of itself, as the lines of an emulator's model
// (docs/emulator.md). Whatever the firmware will not tell is left out, and fails nothing.
#pragma once

#include "pmd/mlx5/driver/capabilities.hpp"

namespace rdmadev::mlx5 {

// The firmware answers these once it has its boot pages. So a card that fails later in its bring-up
// has still been described.
void log_model_of_function(Firmware& firmware, PciId id, uint32_t issi);

// After INIT_HCA.
void log_model_of_port(Firmware& firmware, const Capabilities& caps);

// Of an Ethernet port. A card's default is not the emulator's.
void log_model_of_mtu(uint32_t mtu);

}  // namespace rdmadev::mlx5
