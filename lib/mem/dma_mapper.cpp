#include "lib/mem/dma_mapper.hpp"

#include <algorithm>

#include "lib/base/bits.hpp"

namespace rdmadev {

void RunList::append(DmaRun run) {
  const uint64_t end = length() + run.length;
  if (!runs_.empty() && runs_.back().iova + runs_.back().length == run.iova) {
    runs_.back().length += run.length;
    ends_.back() = end;
  } else {
    runs_.push_back(run);
    ends_.push_back(end);
  }
}

void RunList::append(const RunList& from, uint64_t offset, uint64_t length) {
  if (length == 0) {
    return;
  }
  auto index = std::ranges::upper_bound(from.ends_, offset) - from.ends_.begin();
  for (DmaRun run = from.run_at(offset);; run = from.runs_[++index]) {
    append({run.iova, std::min(run.length, length)});
    if (run.length >= length) {
      return;
    }
    length -= run.length;
  }
}

DmaRun RunList::run_at(uint64_t offset) const {
  const auto end = std::ranges::upper_bound(ends_, offset);
  const DmaRun& run = runs_[end - ends_.begin()];
  const uint64_t rest = *end - offset;
  return {run.iova + (run.length - rest), rest};
}

struct DmaMapper::Mapping {
  Mapping(DmaSpace& owner, uintptr_t address, std::vector<DmaRun> mapped)
      : space(owner), start(address), runs(std::move(mapped)) {
    for (const DmaRun& run : runs) {
      view.append(run);
    }
  }
  Mapping(const Mapping&) = delete;
  ~Mapping() { space.unmap(runs); }

  DmaSpace& space;
  uintptr_t start;
  std::vector<DmaRun> runs;
  RunList view;
};

void PinnedRange::Unpin::operator()(DmaMapper* mapper) const { mapper->unpin(start, end, access); }

Result<PinnedRange> DmaMapper::pin(std::span<std::byte> bytes, DmaAccess access, uint64_t granule) {
  const auto first = reinterpret_cast<uintptr_t>(bytes.data());
  const uintptr_t last = first + bytes.size();
  const uintptr_t start = align_down(first, granule);
  const uintptr_t end = align_up(last, granule);
  if (last <= first || end < last) {
    return fail(EINVAL, "{} bytes at {:#x} are not a range of memory", bytes.size(), first);
  }

  Segments& segments = segments_for(access);
  segments.merge(RDMADEV_TRY(map_gaps(start, end, access)));

  PinnedRange range;
  const auto stop = split_at(segments, end);
  for (auto entry = split_at(segments, start); entry != stop; ++entry) {
    auto& [address, segment] = *entry;
    ++segment.users;
    const uintptr_t from = std::clamp(address, first, last);
    const uintptr_t to = std::clamp(segment.end, first, last);
    range.view_.append(segment.mapping->view, from - segment.mapping->start, to - from);
  }
  range.bytes_ = bytes;
  range.mapper_ = {this, PinnedRange::Unpin{start, end, access}};
  return range;
}

Result<DmaMapper::Segments> DmaMapper::map_gaps(uintptr_t start, uintptr_t end, DmaAccess access) {
  const Segments& segments = segments_for(access);
  auto next = segments.upper_bound(start);
  if (next != segments.begin()) {
    start = std::max(start, std::prev(next)->second.end);
  }
  Segments added;
  while (start < end) {
    const uintptr_t gap_end = next == segments.end() ? end : std::min(next->first, end);
    if (start < gap_end) {
      auto runs = RDMADEV_TRY(
          (space_.*map_)({reinterpret_cast<std::byte*>(start), gap_end - start}, access));
      added[start] = {gap_end, 0, std::make_shared<Mapping>(space_, start, std::move(runs))};
    }
    start = gap_end == end ? end : (next++)->second.end;
  }
  return added;
}

void DmaMapper::unpin(uintptr_t start, uintptr_t end, DmaAccess access) {
  Segments& segments = segments_for(access);
  const auto stop = split_at(segments, end);
  for (auto entry = split_at(segments, start); entry != stop;) {
    entry = --entry->second.users == 0 ? segments.erase(entry) : std::next(entry);
  }
  merge_at(segments, start);
  merge_at(segments, end);
}

// Returns the first segment at or after the address.
DmaMapper::Segments::iterator DmaMapper::split_at(Segments& segments, uintptr_t address) {
  const auto next = segments.lower_bound(address);
  if (next == segments.begin() || std::prev(next)->second.end <= address) {
    return next;
  }
  Segment& lower = std::prev(next)->second;
  const auto upper = segments.emplace_hint(next, address, lower);
  lower.end = address;
  return upper;
}

void DmaMapper::merge_at(Segments& segments, uintptr_t address) {
  const auto upper = segments.find(address);
  if (upper == segments.end() || upper == segments.begin()) {
    return;
  }
  Segment& lower = std::prev(upper)->second;
  if (lower.end == address && lower.users == upper->second.users &&
      lower.mapping == upper->second.mapping) {
    lower.end = upper->second.end;
    segments.erase(upper);
  }
}

}  // namespace rdmadev
