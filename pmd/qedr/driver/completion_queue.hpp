// A completion queue.
#pragma once

#include "lib/rdmadev/rings/polled_queue.hpp"
#include "pmd/qedr/driver/adapter.hpp"
#include "pmd/qedr/hw/wqe.hpp"

namespace rdmadev::qedr {

// See polled_queue.hpp. An entry's toggle is set on every other lap, from the first.
struct CqeRing {
  using Entry = hw::Cqe;
  static constexpr uint8_t owner_bit = hw::cqe_flag::toggle;

  uint32_t size() const { return mask + 1; }
  static size_t stride() { return sizeof(hw::Cqe); }
  hw::Cqe& at(uint32_t counter) const { return entries[counter & mask]; }
  uint8_t owner_at(uint32_t counter) const { return (counter & size()) == 0 ? owner_bit : 0; }
  static const uint8_t& owner_byte(const hw::Cqe& cqe) { return cqe.flags; }

  void put(uint32_t counter, hw::Cqe cqe) const {
    cqe.flags = (cqe.flags & ~owner_bit) | owner_at(counter);
    at(counter) = cqe;
  }

  const hw::Cqe* written(uint32_t counter) const { return owned_entry(*this, counter); }

  static CqeOwners owners_of(const hw::Cqe& cqe) {
    return {static_cast<CqeOwner>(cqe.qp_handle), no_owner};
  }

  // A run has the successes of one queue, with the same flags.
  struct RunMatcher {
    explicit RunMatcher(const hw::Cqe& first) : qp_handle(first.qp_handle), flags(first.flags) {}

    bool fits(const hw::Cqe& cqe) const {
      if (read_owner_byte(cqe.flags) != flags) {
        return false;
      }
      rte_io_rmb();
      return cqe.status == 0 && cqe.qp_handle == qp_handle;
    }

    uint64_t qp_handle;
    uint8_t flags;
  };

  hw::Cqe* entries = nullptr;
  uint32_t mask = 0;
};

class CompletionQueue final : public PolledQueue<CompletionQueue, QueuePair, CqeRing> {
 public:
  // The card hears of consumed entries only once in so many, so the ring has that much to spare.
  static constexpr uint32_t doorbell_interval = 64;
  static constexpr uint32_t max_entries = max_ring_bytes / sizeof(hw::Cqe) - 1 - doorbell_interval;

  static Result<std::unique_ptr<rdmadev_cq>> create(Adapter& adapter, uint32_t entries);

  CompletionQueue(Adapter& adapter, Number number);
  Result<std::unique_ptr<Job>> start_destroy() override;
  bool arm(bool solicited_only) override;
  bool holds_completion(bool solicited_only) const override;

  uint32_t number() const { return *number_; }
  const CqeRing& ring() const { return ring_; }
  void on_notification();
  // Drops the QP's entries unseen.
  void remove_entries_of(const QueuePair& qp);

 private:
  friend PolledQueue;

  template <class Run>
  bool complete_run(Run& run);
  [[gnu::noinline]] CqeOutcome complete_rare(const hw::Cqe& cqe, rdmadev_wc& completion);

  void publish_consumed() {
    if (consumed_ - published_ >= doorbell_interval) [[unlikely]] {
      ring_doorbell();
    }
  }
  [[gnu::noinline]] void ring_doorbell();

  uint32_t published_ = 0;
  Adapter& adapter_;
  std::atomic<uint8_t> armed_ = 0;  // as the doorbell says it
  Number number_;
  Doorbell doorbell_;
  QueueMemory memory_;
};

inline uint32_t number_of(const rdmadev_cq& cq) {
  return static_cast<const CompletionQueue&>(cq).number();
}

}  // namespace rdmadev::qedr
