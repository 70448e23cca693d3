#include "lib/bus/vfio/sysfs.hpp"

#include <rte_pci.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "lib/bus/vfio.hpp"

namespace rdmadev {
namespace vfio {
namespace {

namespace fs = std::filesystem;

int read_number(const fs::path& file, int fallback) {
  int value = 0;
  std::ifstream stream{file};
  stream.unsetf(std::ios::basefield);  // a 0x prefix then means hexadecimal
  return stream >> value ? value : fallback;
}

std::string link_target(const fs::path& link) {
  std::error_code absent;
  return fs::read_symlink(link, absent).filename();
}

}  // namespace

Result<SysfsFunction> find_function(std::string_view address) {
  rte_pci_addr parsed{};
  if (rte_pci_addr_parse(std::string{address}.c_str(), &parsed) != 0) {
    return fail(EINVAL, "'{}' is not a PCI address; write it as `lspci -D` does: 0000:3b:00.0",
                address);
  }
  const std::string name = fmt::format("{:04x}:{:02x}:{:02x}.{:x}", parsed.domain, parsed.bus,
                                       parsed.devid, parsed.function);
  const fs::path folder = "/sys/bus/pci/devices/" + name;
  const int vendor = read_number(folder / "vendor", -1);
  if (vendor < 0) {
    return fail(ENODEV, "there is no PCI function at {}; `lspci -D` lists them", name);
  }
  std::string group_name;
  std::ifstream{folder / "iommu_group/name"} >> group_name;
  return SysfsFunction{
      .address = name,
      .id = {static_cast<uint16_t>(vendor),
             static_cast<uint16_t>(read_number(folder / "device", 0))},
      .numa_node = read_number(folder / "numa_node", -1),
      .driver = link_target(folder / "driver"),
      .iommu_group = link_target(folder / "iommu_group"),
      .physical_function = link_target(folder / "physfn"),
      .virtual_functions = read_number(folder / "sriov_numvfs", 0),
      .is_in_noiommu_group = group_name == "vfio-noiommu",
  };
}

bool is_vfio_driver(std::string_view driver) {
  return driver.ends_with("vfio-pci") || driver.ends_with("_vfio_pci");
}

std::vector<std::string> members_in_use(const std::string& iommu_group) {
  std::vector<std::string> members;
  std::error_code absent;
  for (const auto& member :
       fs::directory_iterator{"/sys/kernel/iommu_groups/" + iommu_group + "/devices", absent}) {
    const std::string driver = link_target(member.path() / "driver");
    // Linux lets the last two stay, as they do no DMA.
    if (!driver.empty() && !is_vfio_driver(driver) && driver != "pci-stub" &&
        driver != "pcieport") {
      members.push_back(fmt::format("{} ({})", member.path().filename().string(), driver));
    }
  }
  return members;
}

}  // namespace vfio

Result<PciId> identify_pci_function(std::string_view address) {
  return RDMADEV_TRY(vfio::find_function(address)).id;
}

std::vector<std::string> pci_addresses() {
  std::vector<std::string> addresses;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator{"/sys/bus/pci/devices", absent}) {
    addresses.push_back(entry.path().filename());
  }
  std::ranges::sort(addresses);
  return addresses;
}

}  // namespace rdmadev
