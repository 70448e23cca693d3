// Shares out a card's doorbell pages (UARs) among its QPs.
//
// Threads that ring on one page slow each other down, so a QP gets a page to itself while there are
// enough. A WQE's stores to a BlueFlame register must not mix with another thread's, and posting
// takes no lock. So one QP at a time owns a page's register, and the others ring plain doorbells.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <memory>
#include <utility>

namespace rdmadev {

class DoorbellPages {
 public:
  static constexpr uint32_t most_pages = 256;

  struct Page {
    uint32_t uar;
    uint32_t users = 0;
    bool has_owner = false;
  };
  struct Return {
    bool is_owner;

    void operator()(Page* page) const {
      --page->users;
      page->has_owner &= !is_owner;
    }
  };
  using Lease = std::unique_ptr<Page, Return>;

  static bool owns_blueflame(const Lease& lease) { return lease && lease.get_deleter().is_owner; }

  void add(uint32_t uar) { pages_.push_back({uar}); }
  const std::deque<Page>& pages() const { return pages_; }
  bool has_unused_page() const {
    return std::ranges::find(pages_, 0U, &Page::users) != pages_.end();
  }

  // The page with the fewest users, or null if there is no page.
  Lease take() {
    if (pages_.empty()) {
      return {};
    }
    Page& page = *std::ranges::min_element(
        pages_, {}, [](const Page& one) { return std::pair{one.users, one.has_owner}; });
    ++page.users;
    return {&page, Return{.is_owner = !std::exchange(page.has_owner, true)}};
  }

 private:
  std::deque<Page> pages_;
};

}  // namespace rdmadev
