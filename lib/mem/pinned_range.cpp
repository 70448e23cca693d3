#include "lib/mem/pinned_range.hpp"

#include <algorithm>

#include "lib/base/host_page.hpp"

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

struct PinnedRange::Mapping {
  Mapping(DmaSpace& owner, DmaAccess rights) : space(owner), access(rights) {}
  Mapping(const Mapping&) = delete;
  ~Mapping() {
    if (!runs.empty()) {
      space.unmap(runs);
    }
  }

  DmaSpace& space;
  DmaAccess access;
  std::vector<DmaRun> runs;
};

Result<PinnedRange> PinnedRange::pin(DmaSpace& space, std::span<std::byte> bytes, DmaAccess access,
                                     Map map) {
  const auto first = reinterpret_cast<uintptr_t>(bytes.data());
  const uintptr_t last = first + bytes.size();
  const uintptr_t start = host_page().round_down(first);
  const uintptr_t end = host_page().round_up(last);
  if (last <= first || end < last) {
    return fail(EINVAL, "{} bytes at {:#x} are not a range of memory", bytes.size(), first);
  }

  const auto mapping = std::make_shared<Mapping>(space, access);
  PinnedRange pages;
  pages.bytes_ = {reinterpret_cast<std::byte*>(start), end - start};
  pages.mapping_ = mapping;
  mapping->runs = RDMADEV_TRY((space.*map)(pages.bytes_, access));
  for (const DmaRun& run : mapping->runs) {
    pages.view_.append(run);
  }
  return pages.part(bytes);
}

PinnedRange PinnedRange::part(std::span<std::byte> bytes) const {
  PinnedRange range;
  range.bytes_ = bytes;
  range.view_.append(view_, bytes.data() - bytes_.data(), bytes.size());
  range.mapping_ = mapping_;
  return range;
}

DmaAccess PinnedRange::access() const { return mapping_->access; }

}  // namespace rdmadev
