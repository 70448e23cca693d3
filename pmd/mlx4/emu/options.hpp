// The device keys that shape the emulated card.
#pragma once

#include "lib/emu/card/firmware_faults.hpp"
#include "pmd/mlx4/hw/pci_ids.hpp"
#include "pmd/mlx4/hw/port.hpp"

namespace rdmadev::mlx4::emu {

struct Options : rdmadev::emu::FirmwareOptions {
  static Result<Options> take_from(DeviceArgs& args);

  uint16_t device_id() const {
    return pro ? hw::pci_device_connectx3_pro : hw::pci_device_connectx3;
  }

  bool is_vpi() const { return suggested_type != hw::PortType::none; }

  // Or else a plain ConnectX-3: RoCE v1 alone, 32-byte entries, and CQs that the driver may fill.
  bool pro = true;
  // Send queues are read whether or not their doorbell has rung.
  bool early_prefetch = false;
  bool blueflame = true;
  uint32_t port_count = 1;
  uint32_t cabled_port = 1;  // the one that has the link
  // For ports that can be of either type: the one that the firmware suggests, and whether it asks
  // the driver to sense the cable first.
  hw::PortType suggested_type = hw::PortType::none;
  bool senses = false;
};

}  // namespace rdmadev::mlx4::emu
