// The pages that the kernel maps, protects and pins: 4 KiB on x86, and 4, 16 or 64 KiB on Arm.
// Those in a device's page lists are another thing, and have the type PageSize.
#pragma once

#include <unistd.h>

#include "lib/base/bits.hpp"

namespace rdmadev {

class HostPageSize {
 public:
  uint64_t bytes() const { return bytes_; }
  uint64_t round_down(uint64_t address) const { return align_down(address, bytes_); }
  uint64_t round_up(uint64_t address) const { return align_up(address, bytes_); }

 private:
  friend HostPageSize host_page();

  explicit HostPageSize(uint64_t bytes) : bytes_(bytes) {}

  uint64_t bytes_;
};

// It makes no system call, and is safe in a signal handler and inside malloc().
inline HostPageSize host_page() { return HostPageSize{static_cast<uint64_t>(getpagesize())}; }

}  // namespace rdmadev
