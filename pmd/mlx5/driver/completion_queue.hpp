// A completion queue.
#pragma once

#include "lib/rdmadev/rings/backlog.hpp"
#include "lib/rdmadev/rings/shared_words.hpp"
#include "pmd/mlx5/driver/adapter.hpp"
#include "pmd/mlx5/hw/cq.hpp"
#include "pmd/mlx5/hw/cqe.hpp"

namespace rdmadev::mlx5 {

// The entries of one buffer. A counter runs on past the end, and its next bit is the owner's.
class CqeRing {
 public:
  CqeRing() = default;
  // The first entry that the device or the driver will write is the one at `first`.
  CqeRing(std::byte* memory, uint32_t size, uint32_t first = 0);

  uint32_t size() const { return size_; }
  hw::Cqe& at(uint32_t counter) const { return entries_[counter & (size_ - 1)]; }

  uint32_t entries_before_wrap(uint32_t counter) const { return size_ - (counter & (size_ - 1)); }
  uint8_t owner_at(uint32_t counter) const { return (counter & size_) != 0 ? hw::cqe_owner : 0; }
  bool is_written(uint32_t counter) const {
    return (read_owner_byte(at(counter).op_own) & hw::cqe_owner) == owner_at(counter);
  }

  // The entry, if the device has written it.
  const hw::Cqe* written(uint32_t counter) const {
    if (!is_written(counter)) {
      return nullptr;
    }
    // The rest of the entry must not be read before its owner.
    rte_io_rmb();
    return &at(counter);
  }

  // Stores an entry as the device would have.
  void put(uint32_t counter, hw::Cqe cqe) const {
    cqe.op_own = (cqe.op_own & ~hw::cqe_owner) | owner_at(counter);
    at(counter) = cqe;
  }

 private:
  hw::Cqe* entries_ = nullptr;
  uint32_t size_ = 0;
};

class CompletionQueue final : public rdmadev_cq {
 public:
  static Result<std::unique_ptr<CompletionQueue>> create(Adapter& adapter, uint32_t entries);

  explicit CompletionQueue(Adapter& adapter) : rdmadev_cq(adapter.device), adapter_(adapter) {}
  Result<> destroy() override { return destroy_by_job(); }
  Result<std::unique_ptr<Job>> start_destroy() override;
  Result<> resize(uint32_t entries) override;
  bool arm(bool solicited_only) override;
  bool holds_completion(bool solicited_only) const override;
  uint16_t poll_backlog(std::span<rdmadev_wc> completions) override;
  uint16_t flush(std::span<rdmadev_wc> completions) override;
  bool has_software_completions() override;

  uint32_t number() const { return number_; }
  // For a queue that is no QP, in place of polling.
  std::optional<hw::Cqe> take_entry() {
    const hw::Cqe* written = ring_.written(consumed_);
    if (written == nullptr) {
      return std::nullopt;
    }
    const hw::Cqe cqe = *written;
    consume(1);
    return cqe;
  }
  void on_completion_event();
  // Completes the entries of a QP or SRQ unseen.
  void remove_entries_of(CqeOwner owner);

  bool has_entry() const {
    const bool written =
        ((read_owner_byte(next_entry_->op_own) ^ next_owner_) & hw::cqe_owner) == 0;
    // The rest of the entry must not be read before its owner.
    rte_io_rmb();
    return written;
  }
  // These two are in poll.hpp, and need has_entry(). The second takes nothing that is rare.
  template <class Completion>
  uint16_t poll_waiting(Completion* completions, uint16_t count);
  template <class Completion>
  bool poll_one(Completion& completion);

  std::atomic<bool> serves_shared_queues = false;  // an XRC or tag-matching one has named it

 private:
  static uint16_t poll_running(rdmadev_cq* handle, rdmadev_wc* completions, uint16_t count);
  static CqeOwners owners_of(const hw::Cqe& cqe);

  template <class Completion>
  [[gnu::noinline, gnu::flatten]] uint16_t poll_runs(Completion* completions, uint16_t count);
  template <class Run>
  bool complete_run(Run& run);
  SharedReceiveQueue* xrc_queue_of(const hw::Cqe& cqe) const;

  // These return false for an entry that gives the caller nothing.
  bool complete(const hw::Cqe& cqe, rdmadev_wc& completion);
  [[gnu::noinline]] bool complete_rare(const hw::Cqe& cqe, rdmadev_wc& completion);
  bool complete_tagged(const hw::Cqe& cqe, rdmadev_wc& completion) const;
  bool complete_error(const hw::Cqe& cqe, rdmadev_wc& completion);

  // Gives entries back to the device.
  void consume(uint32_t count) {
    const uint32_t consumed = consumed_ += count;
    next_entry_ = &ring_.at(consumed);
    next_owner_ = ring_.owner_at(consumed);
    // The device may overwrite an entry once the record has passed it.
    rte_io_rmb();
    rte_io_wmb();
    write_doorbell_record(record_.get(), consumed & hw::cq_counter_mask);
  }

  Adapter& adapter_;
  CqeRing ring_;
  uint32_t consumed_ = 0;
  // These two follow from that. They are kept so that an empty poll costs little.
  const hw::Cqe* next_entry_ = nullptr;
  uint8_t next_owner_ = 0;
  uint32_t number_ = 0;
  std::atomic<uint32_t> events_seen_ = 0;
  DmaLinePool::Lease record_;
  DmaBuffer memory_;
  Backlog<hw::Cqe, owners_of> backlog_;
};

inline uint32_t number_of(const rdmadev_cq& cq) {
  return static_cast<const CompletionQueue&>(cq).number();
}

}  // namespace rdmadev::mlx5
