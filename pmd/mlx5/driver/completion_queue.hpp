// A completion queue.
#pragma once

#include "lib/rdmadev/rings/backlog.hpp"
#include "lib/rdmadev/rings/shared_words.hpp"
#include "pmd/mlx5/driver/adapter.hpp"
#include "pmd/mlx5/hw/cqe.hpp"

namespace rdmadev::mlx5 {

// The entries of one buffer. A counter runs on past the end, and its next bit is the owner's.
class CqeRing {
 public:
  CqeRing() = default;
  CqeRing(std::byte* memory, uint32_t size);

  uint32_t size() const { return size_; }
  hw::Cqe& at(uint32_t counter) const { return entries_[counter & (size_ - 1)]; }

  // The entry, if the device has written it.
  const hw::Cqe* written(uint32_t counter) const {
    const hw::Cqe& cqe = at(counter);
    const uint8_t op_own = read_owner_byte(cqe.op_own);
    if ((op_own & hw::cqe_owner) != owner_at(counter) ||
        op_own >> hw::cqe_opcode_shift == to_underlying(hw::CqeOpcode::invalid)) {
      return nullptr;
    }
    // The rest of the entry must not be read before its owner.
    rte_io_rmb();
    return &cqe;
  }

  // Stores an entry as the device would have.
  void put(uint32_t counter, hw::Cqe cqe) const {
    cqe.op_own = (cqe.op_own & ~hw::cqe_owner) | owner_at(counter);
    at(counter) = cqe;
  }

 private:
  uint8_t owner_at(uint32_t counter) const { return (counter & size_) != 0 ? hw::cqe_owner : 0; }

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
    ++consumed_;
    publish_consumed();
    return cqe;
  }
  void on_completion_event();
  // Completes the entries of a QP or SRQ unseen.
  void remove_entries_of(CqeOwner owner);

 private:
  static uint16_t poll_running(rdmadev_cq* handle, rdmadev_wc* completions, uint16_t count);
  static uint16_t poll_runs(CompletionQueue& cq, rdmadev_wc* completions, uint16_t count);
  static CqeOwners owners_of(const hw::Cqe& cqe);

  // These return false for an entry that gives the caller nothing.
  bool complete(const hw::Cqe& cqe, rdmadev_wc& completion);
  bool complete_receive(const hw::Cqe& cqe, rdmadev_wc& completion);
  bool complete_error(const hw::Cqe& cqe, rdmadev_wc& completion);
  bool take_receive(const hw::Cqe& cqe, rdmadev_wc& completion);
  SharedReceiveQueue* shared_queue_of(const hw::Cqe& cqe, const QueuePair* qp) const;
  void publish_consumed();

  Adapter& adapter_;
  CqeRing ring_;
  uint32_t consumed_ = 0;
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
