// The PCI functions that speak this interface. Virtual functions have no RDMA.
#pragma once

#include <cstdint>

#include "pmd/qedr/hw/layout.hpp"

namespace rdmadev::qedr::hw {

inline constexpr uint16_t pci_vendor_qlogic = 0x1077;
inline constexpr uint16_t pci_device_fastlinq_41000 = 0x8070;

}  // namespace rdmadev::qedr::hw
