// A completion queue.
#pragma once

#include "lib/rdmadev/rings/backlog.hpp"
#include "lib/rdmadev/rings/shared_words.hpp"
#include "pmd/qedr/driver/adapter.hpp"
#include "pmd/qedr/hw/wqe.hpp"

namespace rdmadev::qedr {

// See completion_ring.hpp. An entry's toggle is set on every other lap, from the first.
struct CqeRing {
  uint32_t size() const { return mask + 1; }
  hw::Cqe& at(uint32_t counter) const { return entries[counter & mask]; }
  uint8_t toggle_at(uint32_t counter) const {
    return (counter & size()) == 0 ? hw::cqe_flag::toggle : 0;
  }

  const hw::Cqe* written(uint32_t counter) const {
    const hw::Cqe& cqe = at(counter);
    if (((read_owner_byte(cqe.flags) ^ counter >> log_size) & hw::cqe_flag::toggle) == 0) {
      return nullptr;
    }
    // The rest is read after the toggle.
    rte_io_rmb();
    return &cqe;
  }

  void put(uint32_t counter, hw::Cqe cqe) const {
    cqe.flags = (cqe.flags & ~hw::cqe_flag::toggle) | toggle_at(counter);
    at(counter) = cqe;
  }

  hw::Cqe* entries = nullptr;
  uint32_t mask = 0;
  uint32_t log_size = 0;
};

class CompletionQueue final : public rdmadev_cq {
 public:
  // The card hears of consumed entries only once in so many, so the ring has that much to spare.
  static constexpr uint32_t doorbell_interval = 64;
  static constexpr uint32_t max_entries = max_ring_bytes / sizeof(hw::Cqe) - 1 - doorbell_interval;

  static Result<std::unique_ptr<rdmadev_cq>> create(Adapter& adapter, uint32_t entries);

  CompletionQueue(Adapter& adapter, Number number);
  Result<> destroy() override { return destroy_by_job(); }
  Result<std::unique_ptr<Job>> start_destroy() override;
  bool arm(bool solicited_only) override;
  bool holds_completion(bool solicited_only) const override;
  uint16_t poll_backlog(std::span<rdmadev_wc> completions) override;
  uint16_t flush(std::span<rdmadev_wc> completions) override;
  bool has_software_completions() override;

  uint32_t number() const { return *number_; }
  const CqeRing& ring() const { return ring_; }
  void on_notification();
  // Drops the QP's entries unseen.
  void remove_entries_of(const QueuePair& qp);

 private:
  static uint16_t poll_running(rdmadev_cq* handle, rdmadev_wc* completions, uint16_t count);
  static uint16_t poll_many(CompletionQueue& cq, rdmadev_wc* completions, uint16_t count);
  static CqeOwners owners_of(const hw::Cqe& cqe) {
    return {static_cast<CqeOwner>(cqe.qp_handle), no_owner};
  }

  // Gives the entry's completions, as many as fit, and says whether that was all.
  bool complete(const hw::Cqe& cqe, rdmadev_wc*& next, const rdmadev_wc* end);
  uint16_t publish_consumed(uint16_t result = 0);

  CqeRing ring_;
  uint32_t consumed_ = 0;
  uint32_t published_ = 0;
  Adapter& adapter_;
  std::atomic<uint8_t> armed_ = 0;  // as the doorbell says it
  Number number_;
  Doorbell doorbell_;
  QueueMemory memory_;
  Backlog<hw::Cqe, owners_of> backlog_;
};

inline uint32_t number_of(const rdmadev_cq& cq) {
  return static_cast<const CompletionQueue&>(cq).number();
}

}  // namespace rdmadev::qedr
