// A completion queue.
#pragma once

#include "lib/rdmadev/rings/polled_queue.hpp"
#include "pmd/common/resize_cq.hpp"
#include "pmd/mlx4/driver/adapter.hpp"

namespace rdmadev::mlx4 {

// Its entry names the shared queue, since the QP has none and may be gone.
inline bool is_xrc_receive(const hw::Cqe& cqe) {
  return !cqe.is_send() && (cqe.qpn() & hw::qpn_xrc_target) != 0;
}

// See polled_queue.hpp.
struct CqeRing : EntryRing<hw::Cqe> {
  using EntryRing::EntryRing;

  void put(uint32_t counter, hw::Cqe cqe) const {
    cqe.owner_sr_opcode = (cqe.owner_sr_opcode & ~owner_bit) | owner_at(counter);
    at(counter) = cqe;
  }

  static CqeOwners owners_of(const hw::Cqe& cqe) {
    return {cqe.qpn(), is_xrc_receive(cqe) ? srq_as_owner(cqe.rqpn()) : no_owner};
  }

  // A run has one QP's sends or its receives, with any opcode but that of a failure.
  class RunMatcher {
   public:
    explicit RunMatcher(const hw::Cqe& first)
        : owner_and_side_(first.owner_sr_opcode & ~hw::cqe_opcode_mask),
          raw_qpn_(first.vlan_my_qpn.raw()) {}

    bool fits(const hw::Cqe& cqe) const {
      const uint8_t opcode = read_owner_byte(cqe.owner_sr_opcode) ^ owner_and_side_;
      rte_io_rmb();
      return opcode < to_underlying(hw::CqeOpcode::error) && cqe.vlan_my_qpn.raw() == raw_qpn_;
    }

   private:
    uint8_t owner_and_side_;
    uint32_t raw_qpn_;
  };
};

class CompletionQueue final : public PolledQueue<CompletionQueue, QueuePair, CqeRing> {
 public:
  static Result<std::unique_ptr<CompletionQueue>> create(Adapter& adapter, uint32_t entries);

  explicit CompletionQueue(Adapter& adapter);
  Result<std::unique_ptr<Job>> start_destroy() override;
  Result<> resize(uint32_t entries) override;
  bool arm(bool solicited_only) override;
  bool holds_completion(bool solicited_only) const override;

  uint32_t number() const { return *number_; }
  void on_completion_event();
  // Completes the entries of a QP or SRQ unseen.
  void remove_entries_of(CqeOwner owner);

 private:
  friend PolledQueue;
  template <class Cq, class SwitchRing, class IsMarker>
  friend Result<> rdmadev::resize_cq(Cq&, uint32_t, const SwitchRing&, const IsMarker&);

  struct Buffer {
    static Result<Buffer> allocate(Adapter& adapter, uint32_t size);
    Record<hw::CqContext> context() const;

    CqeRing ring;
    QueueMemory memory;
  };

  template <class Run>
  bool complete_run(Run& run);
  [[gnu::noinline]] CqeOutcome complete_rare(const hw::Cqe& cqe, rdmadev_wc& completion);

  void publish_consumed() {
    const uint32_t counter = consumed_ & hw::cq_counter_mask;
    // The device may overwrite an entry once the record has passed it.
    rte_io_rmb();
    rte_io_wmb();
    write_doorbell_record(record_.get(), counter);
  }

  Adapter& adapter_;
  QueueMemory memory_;
  Number number_;
  std::atomic<uint32_t> sequence_ = 1;  // of the next request for an event
  DmaLinePool::Lease record_;
};

inline uint32_t number_of(const rdmadev_cq& cq) {
  return static_cast<const CompletionQueue&>(cq).number();
}

}  // namespace rdmadev::mlx4
