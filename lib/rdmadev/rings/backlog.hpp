// Removing the waiting completions of a QP or SRQ from a CQ.
//
// Closing the gaps in the ring takes a pass over all that waits, which is quadratic when many QPs
// are destroyed. So if many entries wait, they first move to a backlog in host memory, where each
// QP and SRQ has a list of its own. Polling takes the backlog before the ring.
#pragma once

#include <list>
#include <unordered_map>

#include "lib/rdmadev/rings/completion_ring.hpp"

namespace rdmadev {

// A QP or SRQ whose end removes an entry. A QP goes by its 24-bit number.
using CqeOwner = uint32_t;
inline constexpr CqeOwner no_owner = UINT32_MAX;
inline CqeOwner srq_as_owner(uint32_t number) { return number | 1U << 24; }
using CqeOwners = std::array<CqeOwner, 2>;

// The result of decoding a CQE. On some cards one CQE gives several completions, a call for each.
struct CqeOutcome {
  bool has_completion;
  bool ends_entry = true;
};

template <class Cqe, CqeOwners (*owners_of)(const Cqe&)>
class Backlog {
 public:
  bool empty() const { return entries_.empty(); }
  size_t size() const { return entries_.size(); }

  // Drops the owner's entries, here and in the ring, oldest first. Returns where the ring's entries
  // now start.
  template <class Ring, class Drop>
  uint32_t remove(CqeOwner owner, const Ring& ring, uint32_t from, const Drop& drop) {
    if (const uint32_t waiting = count_written(ring, from); waiting > longest_pass) {
      // With a full heap the rest stay in the ring, which is only slower.
      for (const uint32_t end = from + waiting; from != end && append(ring.at(from));) {
        ++from;
      }
    }
    if (const auto owned = by_owner_.find(owner); owned != by_owner_.end()) {
      while (!owned->second.empty()) {
        const auto entry = owned->second.front().entry;
        drop(entry->cqe);
        entries_.erase(entry);
      }
      by_owner_.erase(owned);
    }
    const auto is_owned = [&](const Cqe& cqe) {
      return std::ranges::count(owners_of(cqe), owner) != 0;
    };
    return remove_waiting(ring, from, is_owned, drop);
  }

  // `complete(cqe, completion)` returns a CqeOutcome.
  template <class Complete>
  uint16_t poll(std::span<rdmadev_wc> completions, const Complete& complete) {
    rdmadev_wc* next = completions.data();
    while (!empty() && next != completions.data() + completions.size()) {
      const CqeOutcome outcome = complete(entries_.front().cqe, *next);
      next += outcome.has_completion ? 1 : 0;
      if (outcome.ends_entry) {
        entries_.pop_front();
      }
    }
    return next - completions.data();
  }

 private:
  static constexpr uint32_t longest_pass = 32;

  struct Entry;
  struct Link : ListNode {
    typename std::list<Entry>::iterator entry;
  };
  struct Entry {
    Cqe cqe;
    std::array<Link, std::tuple_size_v<CqeOwners>> links;
  };

  bool append(const Cqe& cqe) try {
    std::list<Entry> added(1);
    added.front().cqe = cqe;
    const CqeOwners owners = owners_of(cqe);
    for (size_t index = 0; index < owners.size(); ++index) {
      if (owners[index] != no_owner) {
        Link& link = added.front().links[index];
        link.entry = added.begin();
        by_owner_[owners[index]].push_back(link);
      }
    }
    entries_.splice(entries_.end(), added);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }

  std::list<Entry> entries_;
  std::unordered_map<CqeOwner, IntrusiveList<Link>> by_owner_;
};

}  // namespace rdmadev
