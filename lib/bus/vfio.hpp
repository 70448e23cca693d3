// Takes a PCI function through the kernel's VFIO.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/bus/pci_function.hpp"

namespace rdmadev {

struct VfioOptions {
  std::optional<unsigned> combining_bar;  // combine_writes() works only on this one
  bool may_lack_iommu = false;            // the user has given noiommu=1
};

// The address is "0000:3b:00.0" or "3b:00.0". The function comes with bus mastering off.
Result<std::unique_ptr<PciFunction>> open_vfio_function(std::string_view address,
                                                        const VfioOptions& options = {});

// Reads the function's IDs without taking it.
Result<PciId> identify_pci_function(std::string_view address);

// Of every function in the machine, in order.
std::vector<std::string> pci_addresses();

}  // namespace rdmadev
