// A function's PCI Express capability, and what the ports above it let through.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace rdmadev::vfio {

class ExpressCapability {
 public:
  // The file holds the configuration space from this offset on, and outlives the object.
  ExpressCapability(int file, uint64_t config_offset);

  // By offset in the capability. Empty if there is none, or the caller may not read it: sysfs shows
  // capabilities only to CAP_SYS_ADMIN.
  std::optional<uint16_t> read(unsigned offset) const;
  bool write(unsigned offset, uint16_t value) const;

 private:
  std::optional<uint16_t> word_at(uint64_t place) const;

  int file_;
  std::optional<uint64_t> start_;  // in the file
};

// Whether 64-bit AtomicOps from the function with this sysfs folder are passed on by every switch,
// and completed by the root port. Empty if no root port can be seen, as in a virtual machine.
std::optional<bool> atomics_reach_root_port(const std::filesystem::path& function);

}  // namespace rdmadev::vfio
