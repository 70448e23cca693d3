// The emulated ConnectX-4 and later cards.
#pragma once

#include <memory>

#include "lib/base/device_args.hpp"
#include "lib/emu/pci_model.hpp"

namespace rdmadev::mlx5::emu {

// Takes its keys from the arguments, and its port's keys too.
Result<std::unique_ptr<rdmadev::emu::PciModel>> make_connectx(DeviceArgs& args,
                                                              rdmadev::emu::PciHost& host);

}  // namespace rdmadev::mlx5::emu
