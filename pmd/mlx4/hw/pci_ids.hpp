// The PCI functions that speak this interface. Virtual functions do not: theirs is another.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace rdmadev::mlx4::hw {

inline constexpr uint16_t pci_vendor_mellanox = 0x15b3;
inline constexpr uint16_t pci_device_connectx3 = 0x1003;
inline constexpr uint16_t pci_device_connectx3_pro = 0x1007;

struct PciDevice {
  uint16_t id;
  std::string_view name;
};

inline constexpr auto pci_devices = std::to_array<PciDevice>({
    {pci_device_connectx3, "ConnectX-3"},
    {pci_device_connectx3_pro, "ConnectX-3 Pro"},
});

}  // namespace rdmadev::mlx4::hw
