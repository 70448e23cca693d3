// The device keys that shape the emulated card.
#pragma once

#include "lib/emu/card/firmware_faults.hpp"
#include "pmd/mlx4/hw/pci_ids.hpp"

namespace rdmadev::mlx4::emu {

struct Options : rdmadev::emu::FirmwareOptions {
  static Result<Options> take_from(DeviceArgs& args);

  uint16_t device_id() const {
    return pro ? hw::pci_device_connectx3_pro : hw::pci_device_connectx3;
  }

  // Or else a plain ConnectX-3: RoCE v1 alone, 32-byte entries, and CQs that the driver may fill.
  bool pro = true;
  // Send queues are read whether or not their doorbell has rung.
  bool early_prefetch = false;
  bool blueflame = true;
};

}  // namespace rdmadev::mlx4::emu
