// A BAR that is mapped through sysfs, so that a part of it can be write-combined.
//
// vfio-pci maps a BAR uncached, and at the first mmap() the kernel maps all of it for itself too.
// On x86 a page has one memory type, which its first mapping decides. So VFIO must never map this
// BAR, and the uncached and the write-combined part must not overlap.
#pragma once

#include <span>
#include <string>

#include "lib/base/close_on_fork.hpp"
#include "lib/base/result.hpp"

namespace rdmadev::vfio {

class SysfsBar {
 public:
  // The error says why the BAR cannot be write-combined.
  static Result<SysfsBar> open(const std::string& address, unsigned bar);

  // All of it, uncached.
  Result<FileMapping> map(uint64_t size) const;
  // As PciFunction::combine_writes(), on what map() gave.
  Result<> combine_writes(std::span<std::byte> mapping, uint64_t from) const;

 private:
  bool remap(std::span<std::byte> mapping, uint64_t combined_from) const;

  std::string path_;
  CloseOnFork uncached_;
  CloseOnFork combined_;
};

}  // namespace rdmadev::vfio
