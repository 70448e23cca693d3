// What the process has done to pages since they were mapped for an emulated card.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <vector>

#include "lib/emu/step_lock.hpp"

namespace rdmadev::emu {

// Virtual addresses of whole host pages.
struct PageRange {
  uintptr_t start = 0;
  uintptr_t end = 0;
};

enum class PageState : uint8_t {
  read_write,
  read_only,
  inaccessible,
  gone,  // for good: whatever comes to the address later is other memory
};

// Any thread may call overlaps() and change(), even from inside malloc(): they allocate nothing,
// and no thread allocates while it holds their lock.
class WatchedPages {
 public:
  // The pages of one mapping. Mappings may overlap.
  class Entry {
   public:
    Entry(WatchedPages& owner, PageRange range);
    Entry(const Entry&) = delete;
    ~Entry();

    bool has_changed() const { return has_changed_; }
    PageState state_at(uintptr_t address) const;

   private:
    friend WatchedPages;

    WatchedPages& owner_;
    PageRange range_;
    std::vector<std::atomic<PageState>> states_;
    std::atomic<bool> has_changed_ = false;
    std::multimap<uintptr_t, Entry*>::iterator place_;
  };

  bool overlaps(PageRange range);
  void change(PageRange range, PageState state);

 private:
  template <class Visit>
  void each_overlap(PageRange range, const Visit& visit);

  StepLock lock_;
  // By the log2 of their length, rounded up, and then by start. That bounds how far before a range
  // an entry that overlaps it can start.
  std::array<std::multimap<uintptr_t, Entry*>, 64> entries_;
};

}  // namespace rdmadev::emu
