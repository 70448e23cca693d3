// A completion queue.
#pragma once

#include "lib/rdmadev/rings/backlog.hpp"
#include "pmd/mlx4/driver/adapter.hpp"

namespace rdmadev::mlx4 {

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

  uint32_t number() const { return *number_; }
  void on_completion_event();
  // Completes the entries of a QP or SRQ unseen.
  void remove_entries_of(CqeOwner owner);

 private:
  struct Buffer {
    static Result<Buffer> allocate(Adapter& adapter, uint32_t size);
    Record<hw::CqContext> context() const;

    EntryRing<hw::Cqe> ring;
    QueueMemory memory;
  };

  static uint16_t poll_running(rdmadev_cq* handle, rdmadev_wc* completions, uint16_t count);
  static uint16_t poll_runs(CompletionQueue& cq, rdmadev_wc* completions, uint16_t count);
  static CqeOwners owners_of(const hw::Cqe& cqe);

  // False for an entry that gives the caller nothing.
  bool complete(const hw::Cqe& cqe, rdmadev_wc& completion);
  bool take_receive(const hw::Cqe& cqe, QueuePair* qp, rdmadev_wc& completion);
  void publish_consumed();

  Adapter& adapter_;
  uint32_t consumed_ = 0;
  Buffer buffer_;
  Number number_;
  std::atomic<uint32_t> sequence_ = 1;  // of the next request for an event
  DmaLinePool::Lease record_;
  Backlog<hw::Cqe, owners_of> backlog_;
};

inline uint32_t number_of(const rdmadev_cq& cq) {
  return static_cast<const CompletionQueue&>(cq).number();
}

// Its entry names the shared queue, since the QP has none and may be gone.
inline bool is_xrc_receive(const hw::Cqe& cqe) {
  return !cqe.is_send() && (cqe.qpn() & hw::qpn_xrc_target) != 0;
}

}  // namespace rdmadev::mlx4
