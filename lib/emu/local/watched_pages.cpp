#include "lib/emu/local/watched_pages.hpp"

#include <algorithm>
#include <mutex>

#include "lib/base/host_page.hpp"

namespace rdmadev::emu {

WatchedPages::Entry::Entry(WatchedPages& owner, PageRange range)
    : owner_(owner), range_(range), states_((range.end - range.start) / host_page().bytes()) {
  std::multimap<uintptr_t, Entry*> made{{range.start, this}};
  const std::lock_guard held{owner_.lock_};
  place_ = owner_.entries_[log2_ceil(range.end - range.start)].insert(made.extract(made.begin()));
}

WatchedPages::Entry::~Entry() {
  std::unique_lock held{owner_.lock_};
  const auto node = owner_.entries_[log2_ceil(range_.end - range_.start)].extract(place_);
  held.unlock();
}

PageState WatchedPages::Entry::state_at(uintptr_t address) const {
  return states_[(address - range_.start) / host_page().bytes()];
}

// The visitor says whether to go on.
template <class Visit>
void WatchedPages::each_overlap(PageRange range, const Visit& visit) {
  // A signal handler that unmaps memory may have interrupted the lock's holder.
  if (range.start >= range.end || lock_.is_held_by_this_thread()) {
    return;
  }
  const std::lock_guard held{lock_};
  for (unsigned log_length = 0; log_length < entries_.size(); ++log_length) {
    const auto& entries = entries_[log_length];
    const uintptr_t reach = std::min(range.start, uintptr_t{1} << log_length);
    for (auto entry = entries.lower_bound(range.start - reach);
         entry != entries.end() && entry->first < range.end; ++entry) {
      if (entry->second->range_.end > range.start && !visit(*entry->second)) {
        return;
      }
    }
  }
}

bool WatchedPages::overlaps(PageRange range) {
  bool found = false;
  each_overlap(range, [&](const Entry&) {
    found = true;
    return false;
  });
  return found;
}

void WatchedPages::change(PageRange range, PageState state) {
  each_overlap(range, [&](Entry& entry) {
    const uintptr_t end = std::min(range.end, entry.range_.end);
    for (uintptr_t page = std::max(range.start, entry.range_.start); page < end;
         page += host_page().bytes()) {
      std::atomic<PageState>& known =
          entry.states_[(page - entry.range_.start) / host_page().bytes()];
      if (known != PageState::gone && known != state) {
        known.store(state, std::memory_order_relaxed);
        entry.has_changed_.store(true, std::memory_order_relaxed);
      }
    }
    return true;
  });
}

}  // namespace rdmadev::emu
