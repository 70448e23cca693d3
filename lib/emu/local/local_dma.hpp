// The IOMMU of a card that is emulated in this process.
#pragma once

#include <map>

#include "lib/base/host_page.hpp"
#include "lib/bus/iova_allocator.hpp"
#include "lib/emu/local/watched_pages.hpp"
#include "lib/emu/pci_model.hpp"

namespace rdmadev::emu {

enum class IovaLayout : uint8_t {
  contiguous,
  scattered,  // no two host pages are adjacent, as with physical addresses: every list entry counts
};

class LocalDma {
 public:
  explicit LocalDma(IovaLayout layout, uint64_t host_page = rdmadev::host_page().bytes());

  Result<std::vector<DmaRun>> map(std::span<std::byte> pages, DmaAccess access);
  Result<std::vector<DmaRun>> map_whole(std::span<std::byte> pages, DmaAccess access);
  void unmap(std::span<const DmaRun> runs);
  DmaWindow translate(Iova iova) const;

  // translate() heeds what is noted here about the mappings made after start_watching().
  void start_watching() { is_watching_ = true; }
  WatchedPages& watched_pages() { return watched_pages_; }

 private:
  struct Mapping {
    std::span<std::byte> pages;
    uint64_t extent;  // of IOVA space
    bool writable;
    bool scattered;
    std::unique_ptr<WatchedPages::Entry> watch;
  };

  Result<Iova> add(const std::byte* like, Mapping mapping);
  static DmaWindow window_in(const Mapping& mapping, uint64_t start, Iova iova, uint64_t host_page);

  IovaLayout layout_;
  uint64_t host_page_;
  bool is_watching_ = false;
  WatchedPages watched_pages_;
  IovaAllocator addresses_;
  std::map<uint64_t, Mapping> mappings_;
};

}  // namespace rdmadev::emu
