#include "lib/bus/vfio/express.hpp"

#include <fcntl.h>
#include <linux/pci_regs.h>
#include <unistd.h>

#include "lib/base/file_descriptor.hpp"

namespace rdmadev::vfio {

// A capability opens with its ID, and then the offset of the next.
ExpressCapability::ExpressCapability(int file, uint64_t config_offset) : file_(file) {
  uint8_t offset = word_at(config_offset + PCI_CAPABILITY_LIST).value_or(0);
  for (unsigned left = PCI_CFG_SPACE_SIZE / 4; offset != 0 && left != 0; --left) {
    const uint16_t header = word_at(config_offset + offset).value_or(0);
    if ((header & UINT8_MAX) == PCI_CAP_ID_EXP) {
      start_ = config_offset + offset;
      return;
    }
    offset = header >> 8;
  }
}

std::optional<uint16_t> ExpressCapability::word_at(uint64_t place) const {
  uint16_t word = 0;
  return pread(file_, &word, sizeof word, static_cast<off_t>(place)) == sizeof word
             ? std::optional{word}
             : std::nullopt;
}

std::optional<uint16_t> ExpressCapability::read(unsigned offset) const {
  return start_ ? word_at(*start_ + offset) : std::nullopt;
}

bool ExpressCapability::write(unsigned offset, uint16_t value) const {
  return start_ &&
         pwrite(file_, &value, sizeof value, static_cast<off_t>(*start_ + offset)) == sizeof value;
}

// The conditions are those of Linux's pci_enable_atomic_ops_to_root(). In sysfs, a function's
// folder lies inside that of its bridge.
std::optional<bool> atomics_reach_root_port(const std::filesystem::path& function) {
  constexpr unsigned type_shift = 4;
  std::error_code absent;
  bool routed = true;
  for (auto bridge = canonical(function, absent).parent_path(); bridge.has_relative_path();
       bridge = bridge.parent_path()) {
    const FileDescriptor config{open((bridge / "config").c_str(), O_RDONLY | O_CLOEXEC)};
    const ExpressCapability port{config.get(), 0};
    const auto flags = port.read(PCI_EXP_FLAGS);
    if (!flags) {
      break;
    }
    // The first version of the capability ends before the registers for AtomicOps.
    const auto has = [&](unsigned offset, uint16_t bit) {
      return (*flags & PCI_EXP_FLAGS_VERS) > 1 && (port.read(offset).value_or(0) & bit) != 0;
    };
    const unsigned type = (*flags & PCI_EXP_FLAGS_TYPE) >> type_shift;
    if (type == PCI_EXP_TYPE_ROOT_PORT) {
      return routed && has(PCI_EXP_DEVCAP2, PCI_EXP_DEVCAP2_ATOMIC_COMP64);
    }
    const bool blocks =
        type == PCI_EXP_TYPE_UPSTREAM && has(PCI_EXP_DEVCTL2, PCI_EXP_DEVCTL2_ATOMIC_EGRESS_BLOCK);
    routed = routed && !blocks && has(PCI_EXP_DEVCAP2, PCI_EXP_DEVCAP2_ATOMIC_ROUTE);
  }
  return std::nullopt;
}

}  // namespace rdmadev::vfio
