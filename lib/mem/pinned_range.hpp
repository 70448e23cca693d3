// Memory that is mapped for a device's DMA, and where the device sees it.
#pragma once

#include <memory>

#include "lib/bus/dma_space.hpp"

namespace rdmadev {

// A range of bytes as the device sees it: runs of consecutive IOVAs, not page-aligned at the ends.
class RunList {
 public:
  // Joins the run to the last one if they are adjacent.
  void append(DmaRun run);
  // Appends a part of another list.
  void append(const RunList& from, uint64_t offset, uint64_t length);

  std::span<const DmaRun> runs() const { return runs_; }
  uint64_t length() const { return ends_.empty() ? 0 : ends_.back(); }
  // From the byte at this offset, which is below length(), to the end of its run.
  DmaRun run_at(uint64_t offset) const;

 private:
  std::vector<DmaRun> runs_;
  std::vector<uint64_t> ends_;
};

// Keeps a range mapped. Copies and parts share the mapping, which ends with the last of them.
class PinnedRange {
 public:
  using Map = decltype(&DmaSpace::map);

  // Maps the host pages that hold the bytes now. It never reuses another range's mapping, since the
  // application may have put other pages at the same virtual address.
  static Result<PinnedRange> pin(DmaSpace& space, std::span<std::byte> bytes, DmaAccess access,
                                 Map map = &DmaSpace::map);

  // Some of this range's bytes.
  PinnedRange part(std::span<std::byte> bytes) const;

  std::span<std::byte> bytes() const { return bytes_; }
  const RunList& view() const { return view_; }
  DmaAccess access() const;
  bool shares_mapping_with(const PinnedRange& other) const { return mapping_ == other.mapping_; }

 private:
  struct Mapping;

  std::span<std::byte> bytes_;
  RunList view_;
  std::shared_ptr<const Mapping> mapping_;
};

}  // namespace rdmadev
