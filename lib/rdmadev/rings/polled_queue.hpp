// Polls a CQ, for every driver, from rdmadev_poll() and ibv_poll_cq().
//
// Successes are taken in runs: entries that follow one another, for the same queue and of the same
// kind. What they share is looked up once. A driver's CQ derives from PolledQueue, and supplies:
//
//   complete_run(run)               takes a run. If its first entry is rare, it takes nothing and
//                                   returns false. It makes no call.
//   complete_rare(cqe, completion)  takes what complete_run() has declined; gives a CqeOutcome
//   publish_consumed()              tells the device how far the ring has been read
//
// Its Ring has what completion_ring.hpp lists, and:
//
//   Entry, stride()                 an entry, and the distance between two in bytes
//   owner_byte(entry), owner_bit    where an entry says whose it is
//   owner_at(counter)               that bit, once the device has written the entry
//   owners_of(entry)                see backlog.hpp
//   RunMatcher{first}.fits(entry)   whether an entry has been written, and continues the run
#pragma once

#include <rte_atomic.h>

#include "lib/rdmadev/device.hpp"
#include "lib/rdmadev/rings/backlog.hpp"
#include "lib/rdmadev/rings/polling.hpp"
#include "lib/rdmadev/rings/shared_words.hpp"

namespace rdmadev {

// For a Ring's written().
template <class Ring>
const typename Ring::Entry* owned_entry(const Ring& ring, uint32_t counter) {
  const auto& entry = ring.at(counter);
  const uint8_t owner = read_owner_byte(Ring::owner_byte(entry));
  // The rest of the entry must not be read before its owner.
  rte_io_rmb();
  return (owner & Ring::owner_bit) == ring.owner_at(counter) ? &entry : nullptr;
}

// What the completions of a ConnectX's receives have in common.
struct ReceiveKind {
  Vector32 head;
  Vector32 kept;  // of the length and the word
};

// For a WRITE with immediate data; a SEND; one with immediate data; and one that invalidates.
inline constexpr std::array<ReceiveKind, 4> receive_kinds = {{
    {{0, 0, 0, opcode_and_flags(RDMADEV_WC_RECV_RDMA_WITH_IMM, RDMADEV_WC_WITH_IMM)}, {~0U, ~0U}},
    {{0, 0, 0, opcode_and_flags(RDMADEV_WC_RECV, 0)}, {~0U}},
    {{0, 0, 0, opcode_and_flags(RDMADEV_WC_RECV, RDMADEV_WC_WITH_IMM)}, {~0U, ~0U}},
    {{0, 0, 0, opcode_and_flags(RDMADEV_WC_RECV, RDMADEV_WC_WITH_INV)}, {~0U, ~0U}},
}};

// Gives a failed receive its wr_id, from the shared queue that an XRC entry names, or else from the
// QP's. Either may be null. It returns false if no request waits.
template <class Srq, class Qp>
bool take_failed_receive(Srq* shared, Qp* qp, uint16_t index, rdmadev_wc& completion) {
  if (shared == nullptr && qp != nullptr) {
    shared = static_cast<Srq*>(qp->init.srq);
  }
  if (shared == nullptr && (qp == nullptr || qp->receive.in_flight() == 0)) {
    return false;
  }
  completion.wr_id = shared != nullptr ? shared->list.take(index) : qp->receive.take_oldest();
  return true;
}

// The next entry, and where its completion goes. With `alone` it ends after one entry, and so
// compiles to no loop.
template <class Ring, class Completion, bool alone>
struct Run {
  using Entry = typename Ring::Entry;
  using Writer = CompletionWriter<Completion>;
  static constexpr bool is_alone = alone;

  void shorten_to(size_t count) { end = alone ? end : std::min(end, next + count); }

  // Moves on, and says whether the run goes on.
  bool advance() {
    cqe = reinterpret_cast<const Entry*>(reinterpret_cast<const std::byte*>(cqe) + stride);
    return ++next != end && !alone && matcher.fits(*cqe);
  }

  const Entry* cqe;
  size_t stride;
  Completion* next;
  Completion* end;
  typename Ring::RunMatcher matcher{*cqe};
};

template <class Cq, class Qp, class Ring>
class PolledQueue : public rdmadev_cq {
 public:
  using Entry = typename Ring::Entry;

  uint16_t poll_backlog(std::span<rdmadev_wc> completions) final {
    return backlog_.poll(completions, [&](const Entry& cqe, rdmadev_wc& completion) {
      return complete(cqe, completion);
    });
  }
  uint16_t flush(std::span<rdmadev_wc> completions) final {
    return flush_queues<Qp>(*this, completions);
  }
  bool has_software_completions() final {
    return !backlog_.empty() || (device.has_failed() && ring_.written(consumed_) != nullptr) ||
           any_to_flush<Qp>(*this);
  }

  bool has_entry() const { return is_written(*next_entry_); }

  // A lone entry is the usual case where latency matters, and needs no loop. This takes the next
  // entry if it is no rare one, and is all that a poll for `count` would give.
  template <class Completion>
  Read poll_alone(Completion* completion, int count) {
    const Entry* const first = next_entry_;
    if (!is_written(*first)) {
      return Read::empty;
    }
    return is_only_one(first, count) && poll_one(first, *completion) ? Read::taken : Read::declined;
  }

  // It needs has_entry(), and takes entries of any kind.
  template <class Completion>
  [[gnu::noinline, gnu::flatten]] uint16_t poll_runs(Completion* completions, uint16_t count) {
    const uint32_t before_wrap = ring_.size() - (consumed_ & (ring_.size() - 1));
    Completion* const end = completions + std::min<uint32_t>(count, before_wrap);
    Completion* next = completions;
    const Entry* cqe = next_entry_;
    for (bool goes_on = count != 0; goes_on;) {
      Run<Ring, Completion, false> run{cqe, ring_.stride(), next, end};
      if (!self().complete_run(run)) [[unlikely]] {
        break;
      }
      cqe = run.cqe;
      next = run.next;
      goes_on = next != end && is_written(*cqe);
    }
    const uint16_t taken = next - completions;
    consume(taken, cqe);
    return taken == count || !has_entry() ? taken : poll_rest(completions, count, taken);
  }

 protected:
  // Also after the ring has been replaced. The device has yet to be told.
  void read_from(uint32_t counter) {
    consumed_ = counter;
    next_entry_ = &ring_.at(counter);
    ring_end_ = after(&ring_.at(ring_.size() - 1));
    next_owner_ = ring_.owner_at(counter);
  }

  // The entries lie on one lap, and `following` comes after them.
  void consume(uint32_t count, const Entry* following) {
    next_entry_ = following;
    if (following == ring_end_) [[unlikely]] {
      next_entry_ = &ring_.at(0);
      next_owner_ ^= Ring::owner_bit;
    }
    consumed_ += count;
    self().publish_consumed();
  }

  CqeOutcome complete(const Entry& cqe, rdmadev_wc& completion) {
    Run<Ring, rdmadev_wc, false> run{&cqe, 0, &completion, &completion + 1};
    return self().complete_run(run) ? CqeOutcome{true} : self().complete_rare(cqe, completion);
  }

  // Takes the entries of a QP or SRQ out, through `drop`. The device has yet to be told.
  void remove_entries(CqeOwner owner, const auto& drop) {
    read_from(backlog_.remove(owner, ring_, consumed_, drop));
    if (!backlog_.empty()) {
      expect_software_completions();
    }
  }

  size_t waiting() const { return backlog_.size() + count_written(ring_, consumed_); }

  Ring ring_;
  uint32_t consumed_ = 0;  // only read_from() and consume() change it

 private:
  friend Cq;

  explicit PolledQueue(Device& owner) : rdmadev_cq(owner) {
    pmd_poll = poll_running;
    poll.set(poll_running);
  }

  Cq& self() { return static_cast<Cq&>(*this); }

  const Entry* after(const Entry* entry) const {
    return reinterpret_cast<const Entry*>(reinterpret_cast<const std::byte*>(entry) +
                                          ring_.stride());
  }

  // For an entry on the present lap.
  bool is_written(const Entry& entry) const {
    const uint8_t owner = read_owner_byte(Ring::owner_byte(entry)) ^ next_owner_;
    // The rest of the entry must not be read before its owner.
    rte_io_rmb();
    return (owner & Ring::owner_bit) == 0;
  }

  bool is_only_one(const Entry* first, int count) const {
    if (count == 1) {
      return true;
    }
    const Entry* const second = after(first);
    return second != ring_end_ && !is_written(*second) && count > 0;
  }

  template <class Completion>
  bool poll_one(const Entry* entry, Completion& completion) {
    Run<Ring, Completion, true> run{entry, ring_.stride(), &completion, nullptr};
    if (!self().complete_run(run)) [[unlikely]] {
      return false;
    }
    consume(1, run.cqe);
    return true;
  }

  [[gnu::flatten]] static uint16_t poll_running(rdmadev_cq* handle, rdmadev_wc* completions,
                                                uint16_t count) {
    auto& cq = static_cast<PolledQueue&>(*handle);
    const Read result = cq.poll_alone(completions, count);
    return result != Read::declined ? to_underlying(result) : cq.poll_runs(completions, count);
  }

  // Goes on from a rare entry, or from the ring's start.
  template <class Completion>
  [[gnu::noinline, gnu::flatten]] uint16_t poll_rest(Completion* completions, uint16_t count,
                                                     uint16_t taken) {
    while (taken != count && has_entry()) {
      if (poll_one(next_entry_, completions[taken])) {
        ++taken;
        continue;
      }
      rdmadev_wc rare;
      const CqeOutcome outcome = self().complete_rare(*next_entry_, rare);
      if (outcome.has_completion) {
        CompletionWriter<Completion>::put(completions[taken++], rare);
      }
      if (outcome.ends_entry) {
        consume(1, after(next_entry_));
      }
    }
    return taken;
  }

  // These three follow from consumed_. They are kept so that a poll costs little.
  const Entry* next_entry_ = nullptr;
  const Entry* ring_end_ = nullptr;
  uint8_t next_owner_ = 0;
  Backlog<Entry, Ring::owners_of> backlog_;
};

}  // namespace rdmadev
