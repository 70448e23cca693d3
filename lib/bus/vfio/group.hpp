// An IOMMU group that this process has taken, with a DMA address space of its own. VFIO hands out
// whole groups, so the functions of one group share this.
#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "lib/base/close_on_fork.hpp"
#include "lib/bus/iova_allocator.hpp"
#include "lib/bus/vfio/sysfs.hpp"

namespace rdmadev::vfio {

class Group {
 public:
  struct Leave {
    std::string address;
    void operator()(Group* group) const;
  };
  using Membership = std::unique_ptr<Group, Leave>;

  // Takes the function's group, unless this process has it already. A function can join only once.
  static Result<Membership> join(const SysfsFunction& function, bool may_lack_iommu);

  Result<CloseOnFork> open_device(const std::string& address) const;

  // For a group with an IOMMU. Any thread may call these.
  Result<DmaRun> map(std::span<std::byte> pages, DmaAccess access);
  void unmap(DmaRun run);

 private:
  Result<> open(const SysfsFunction& function);
  bool attach(unsigned iommu_type) const;
  Result<> attach_iommu(const SysfsFunction& function);
  Result<> attach_without_iommu(const SysfsFunction& function) const;

  CloseOnFork container_;
  CloseOnFork group_;
  std::set<std::string> members_;
  std::mutex addresses_mutex_;
  IovaAllocator addresses_;
};

}  // namespace rdmadev::vfio
