// A completion queue.
#pragma once

#include "lib/rdmadev/rings/polled_queue.hpp"
#include "pmd/common/resize_cq.hpp"
#include "pmd/mlx5/driver/adapter.hpp"
#include "pmd/mlx5/hw/cq.hpp"
#include "pmd/mlx5/hw/cqe.hpp"

namespace rdmadev::mlx5 {

// The entries of one buffer. A counter runs on past the end, and its next bit is the owner's.
class CqeRing {
 public:
  using Entry = hw::Cqe;
  static constexpr uint8_t owner_bit = hw::cqe_owner;

  CqeRing() = default;
  // The first entry that the device or the driver will write is the one at `first`.
  CqeRing(std::byte* memory, uint32_t size, uint32_t first = 0);

  uint32_t size() const { return size_; }
  hw::Cqe& at(uint32_t counter) const { return entries_[counter & (size_ - 1)]; }

  static size_t stride() { return sizeof(hw::Cqe); }
  uint8_t owner_at(uint32_t counter) const { return (counter & size_) != 0 ? hw::cqe_owner : 0; }
  static const uint8_t& owner_byte(const hw::Cqe& cqe) { return cqe.op_own; }
  const hw::Cqe* written(uint32_t counter) const { return owned_entry(*this, counter); }
  static CqeOwners owners_of(const hw::Cqe& cqe);

  // A run has the entries of one QP, with one opcode.
  struct RunMatcher {
    explicit RunMatcher(const hw::Cqe& first) : op_own(first.op_own), raw_qpn(raw_qpn_of(first)) {}

    bool fits(const hw::Cqe& cqe) const {
      if (read_owner_byte(cqe.op_own) != op_own) {
        return false;
      }
      rte_io_rmb();
      return raw_qpn_of(cqe) == raw_qpn;
    }
    static uint32_t raw_qpn_of(const hw::Cqe& cqe) { return cqe.sop_drop_qpn.raw() >> 8; }

    uint8_t op_own;
    uint32_t raw_qpn;
  };

  // Stores an entry as the device would have.
  void put(uint32_t counter, hw::Cqe cqe) const {
    cqe.op_own = (cqe.op_own & ~hw::cqe_owner) | owner_at(counter);
    at(counter) = cqe;
  }

 private:
  hw::Cqe* entries_ = nullptr;
  uint32_t size_ = 0;
};

class CompletionQueue final : public PolledQueue<CompletionQueue, QueuePair, CqeRing> {
 public:
  static Result<std::unique_ptr<CompletionQueue>> create(Adapter& adapter, uint32_t entries);

  explicit CompletionQueue(Adapter& adapter);
  Result<std::unique_ptr<Job>> start_destroy() override;
  Result<> resize(uint32_t entries) override;
  bool arm(bool solicited_only) override;
  bool holds_completion(bool solicited_only) const override;

  uint32_t number() const { return number_; }
  // For a queue that is no QP, in place of polling.
  std::optional<hw::Cqe> take_entry() {
    const hw::Cqe* written = ring_.written(consumed_);
    if (written == nullptr) {
      return std::nullopt;
    }
    const hw::Cqe cqe = *written;
    consume(1, written + 1);
    return cqe;
  }
  void on_completion_event();
  // Completes the entries of a QP or SRQ unseen.
  void remove_entries_of(CqeOwner owner);

  std::atomic<bool> serves_shared_queues = false;  // an XRC or tag-matching one has named it

 private:
  friend PolledQueue;
  template <class Cq, class SwitchRing, class IsMarker>
  friend Result<> rdmadev::resize_cq(Cq&, uint32_t, const SwitchRing&, const IsMarker&);

  template <class Run>
  bool complete_run(Run& run);
  SharedReceiveQueue* xrc_queue_of(const hw::Cqe& cqe) const;

  [[gnu::noinline]] CqeOutcome complete_rare(const hw::Cqe& cqe, rdmadev_wc& completion);
  // These return false for an entry that gives the caller nothing.
  bool complete_scattered(const hw::Cqe& cqe, rdmadev_wc& completion);
  bool complete_tagged(const hw::Cqe& cqe, rdmadev_wc& completion) const;
  bool complete_error(const hw::Cqe& cqe, rdmadev_wc& completion);

  void publish_consumed() {
    const uint32_t counter = consumed_ & hw::cq_counter_mask;
    // The device may overwrite an entry once the record has passed it.
    rte_io_rmb();
    rte_io_wmb();
    write_doorbell_record(record_.get(), counter);
  }

  Adapter& adapter_;
  uint32_t number_ = 0;
  std::atomic<uint32_t> events_seen_ = 0;
  DmaLinePool::Lease record_;
  DmaBuffer memory_;
};

inline uint32_t number_of(const rdmadev_cq& cq) {
  return static_cast<const CompletionQueue&>(cq).number();
}

}  // namespace rdmadev::mlx5
