// The emulated FastLinQ 41000.
#pragma once

#include <memory>

#include "lib/base/device_args.hpp"
#include "lib/emu/pci_model.hpp"

namespace rdmadev::qedr::emu {

// Takes its keys from the arguments, and its port's keys too.
Result<std::unique_ptr<rdmadev::emu::PciModel>> make_fastlinq(DeviceArgs& args,
                                                              rdmadev::emu::PciHost& host);

}  // namespace rdmadev::qedr::emu
