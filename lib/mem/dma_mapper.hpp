// Counted DMA mappings: ranges that overlap share the pages that they have in common.
#pragma once

#include <array>
#include <map>
#include <memory>

#include "lib/bus/dma_space.hpp"

namespace rdmadev {

// The device's view of a range of bytes, which may start and end inside a page.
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

class DmaMapper;

// Keeps a range mapped.
class PinnedRange {
 public:
  PinnedRange() = default;

  std::span<std::byte> bytes() const { return bytes_; }
  const RunList& view() const { return view_; }
  DmaAccess access() const { return mapper_.get_deleter().access; }

 private:
  friend DmaMapper;

  struct Unpin {
    uintptr_t start;
    uintptr_t end;
    DmaAccess access;
    void operator()(DmaMapper* mapper) const;
  };

  std::span<std::byte> bytes_;
  RunList view_;
  std::unique_ptr<DmaMapper, Unpin> mapper_;
};

// One thread at a time uses a mapper and releases its ranges.
class DmaMapper {
 public:
  using Map = decltype(&DmaSpace::map);

  explicit DmaMapper(DmaSpace& space, Map map = &DmaSpace::map) : space_(space), map_(map) {}

  // Maps the whole granules that hold the bytes. On failure nothing has changed.
  Result<PinnedRange> pin(std::span<std::byte> bytes, DmaAccess access,
                          uint64_t granule = dma_page_size);

 private:
  friend PinnedRange::Unpin;
  struct Mapping;

  // Pages with the same count of users. Only pages with users are shared: the rest of a mapping may
  // have been freed by the application, and other memory put at that address.
  struct Segment {
    uintptr_t end;
    uint64_t users;
    std::shared_ptr<const Mapping> mapping;
  };
  using Segments = std::map<uintptr_t, Segment>;

  Segments& segments_for(DmaAccess access) { return segments_[static_cast<size_t>(access)]; }
  Result<Segments> map_gaps(uintptr_t start, uintptr_t end, DmaAccess access);
  void unpin(uintptr_t start, uintptr_t end, DmaAccess access);
  static Segments::iterator split_at(Segments& segments, uintptr_t address);
  static void merge_at(Segments& segments, uintptr_t address);

  DmaSpace& space_;
  Map map_;
  std::array<Segments, 2> segments_;
};

}  // namespace rdmadev
