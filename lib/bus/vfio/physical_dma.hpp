// DMA by physical address, for a function behind no IOMMU.
//
// VFIO then neither maps nor pins anything, and Linux may move or free any page that is not pinned,
// a hugepage too. So each hugepage is registered as a buffer of an io_uring that does no I/O. That
// is the long-term pin which VFIO would take: the page stays where it is, outlives munmap(), and
// remains the parent's after a fork.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "lib/base/close_on_fork.hpp"
#include "lib/bus/dma_space.hpp"

namespace rdmadev::vfio {

class PhysicalDma final : public DmaSpace {
 public:
  // The error says what this process lacks. It touches no device.
  static Result<std::unique_ptr<PhysicalDma>> create();
  ~PhysicalDma() override { release_all(); }

  // The same file, at a descriptor which Linux releases before it drops the pins. So a process that
  // is killed has its device stopped before any page is freed.
  Result<CloseOnFork> close_first(const CloseOnFork& device) const;

  bool takes_only_hugepages() const override { return true; }
  // Gives one run for each hugepage, and the same address for a page that is mapped twice.
  Result<std::vector<DmaRun>> map(std::span<std::byte> pages, DmaAccess access) override;
  void unmap(std::span<const DmaRun> runs) override;

  // For a function that has been stopped. Nothing can be mapped afterwards.
  void release_all();

 private:
  struct Pin {
    uint32_t slot;  // in the ring's table of buffers
    uint64_t users;
  };

  Result<> add_runs(std::span<std::byte> pages, std::vector<DmaRun>& runs);
  Result<Iova> pin(std::byte* hugepage);
  void unpin(std::span<const DmaRun> runs);
  Result<> fill_slot(uint32_t slot, std::byte* page) const;
  Result<Iova> physical_address(const void* byte) const;

  CloseOnFork page_map_;
  CloseOnFork ring_;
  std::mutex mutex_;
  std::map<Iova, Pin> pins_;  // by each hugepage's first address
  std::vector<uint32_t> free_slots_;
};

}  // namespace rdmadev::vfio
