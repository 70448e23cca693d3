// What Linux's sysfs says about a PCI function.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lib/bus/pci_function.hpp"

namespace rdmadev::vfio {

struct SysfsFunction {
  std::string address;  // in full, as sysfs spells it
  PciId id;
  int numa_node;
  std::string driver;       // empty for none
  std::string iommu_group;  // empty for none
  // The address of a virtual function's physical one. A virtual machine does not show it.
  std::string physical_function;
  int virtual_functions;  // that a physical function has now
  // Its group is one that VFIO has made up, in its no-IOMMU mode.
  bool is_in_noiommu_group;

  bool has_iommu() const { return !iommu_group.empty() && !is_in_noiommu_group; }
  std::string group_node() const {
    return (is_in_noiommu_group ? "/dev/vfio/noiommu-" : "/dev/vfio/") + iommu_group;
  }
};

// vfio-pci, or one of its variants for a certain device, such as mlx5_vfio_pci.
bool is_vfio_driver(std::string_view driver);

Result<SysfsFunction> find_function(std::string_view address);

// The group's members that other drivers than vfio-pci hold, as "0000:3b:00.1 (mlx5_core)".
std::vector<std::string> members_in_use(const std::string& iommu_group);

}  // namespace rdmadev::vfio
