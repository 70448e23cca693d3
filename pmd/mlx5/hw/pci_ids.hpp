// The PCI functions that speak this interface: ConnectX-4 and later.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace rdmadev::mlx5::hw {

inline constexpr uint16_t pci_vendor_mellanox = 0x15b3;

struct PciDevice {
  uint16_t id;
  std::string_view name;
  bool virtual_function = false;
};

inline constexpr auto pci_devices = std::to_array<PciDevice>({
    {0x1013, "ConnectX-4"},         {0x1014, "ConnectX-4 VF", true},
    {0x1015, "ConnectX-4 Lx"},      {0x1016, "ConnectX-4 Lx VF", true},
    {0x1017, "ConnectX-5"},         {0x1018, "ConnectX-5 VF", true},
    {0x1019, "ConnectX-5 Ex"},      {0x101a, "ConnectX-5 Ex VF", true},
    {0x101b, "ConnectX-6"},         {0x101c, "ConnectX-6 VF", true},
    {0x101d, "ConnectX-6 Dx"},      {0x101e, "ConnectX VF", true},
    {0x101f, "ConnectX-6 Lx"},      {0x1021, "ConnectX-7"},
    {0x1023, "ConnectX-8"},         {0x1025, "ConnectX-9"},
    {0x1027, "ConnectX-10"},        {0xa2d2, "BlueField"},
    {0xa2d3, "BlueField VF", true}, {0xa2d6, "BlueField-2"},
    {0xa2dc, "BlueField-3"},        {0xa2df, "BlueField-4"},
});

// Null for an ID that is not in the list.
constexpr auto find_pci_device(uint16_t id) {
  const auto* const found = std::ranges::find(pci_devices, id, &PciDevice::id);
  return found != pci_devices.end() ? found : nullptr;
}

}  // namespace rdmadev::mlx5::hw
