// Plugs an emulated card into this process.
#pragma once

#include "lib/base/device_args.hpp"
#include "lib/emu/pci_model.hpp"

namespace rdmadev::emu {

// Takes the key iova=contiguous|scattered. The card runs only inside step() and register reads.
Result<std::unique_ptr<PciFunction>> make_local_function(DeviceArgs& args,
                                                         const ModelFactory& make_model);

}  // namespace rdmadev::emu
