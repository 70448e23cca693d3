// The emulated ConnectX-3 Pro.
#pragma once

#include <memory>

#include "lib/base/device_args.hpp"
#include "lib/emu/pci_model.hpp"

namespace rdmadev::mlx4::emu {

// Takes its keys from the arguments, and its port's keys too.
Result<std::unique_ptr<rdmadev::emu::PciModel>> make_connectx3(DeviceArgs& args,
                                                               rdmadev::emu::PciHost& host);

}  // namespace rdmadev::mlx4::emu
