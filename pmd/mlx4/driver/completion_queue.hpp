// A completion queue.
#pragma once

#include <unordered_set>

#include "lib/rdmadev/rings/completion_ring.hpp"
#include "pmd/mlx4/driver/adapter.hpp"

namespace rdmadev::mlx4 {

class CompletionQueue final : public rdmadev_cq {
 public:
  static Result<std::unique_ptr<CompletionQueue>> create(Adapter& adapter, uint32_t entries);

  explicit CompletionQueue(Adapter& adapter) : rdmadev_cq(adapter.device), adapter_(adapter) {}
  Result<> destroy() override;
  Result<> resize(uint32_t entries) override;
  bool arm(bool solicited_only) override;
  void on_device_failure() override { poll.set(poll_stopped); }
  bool has_work_to_flush() const override;

  uint32_t number() const { return *number_; }
  void on_completion_event();
  // Completes the matching entries unseen, and closes the gaps that they leave.
  void remove_if(const std::function<bool(const hw::Cqe&)>& matches);

  // The QPs that complete here.
  std::unordered_set<QueuePair*> members;

 private:
  struct Buffer {
    static Result<Buffer> allocate(Adapter& adapter, uint32_t size);
    Record<hw::CqContext> context() const;

    EntryRing<hw::Cqe> ring;
    QueueMemory memory;
  };

  static uint16_t poll_running(rdmadev_cq* handle, rdmadev_wc* completions, uint16_t count);
  static uint16_t poll_runs(CompletionQueue& cq, rdmadev_wc* completions, uint16_t count);
  static uint16_t poll_stopped(rdmadev_cq* handle, rdmadev_wc* completions, uint16_t count);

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
};

inline uint32_t number_of(const rdmadev_cq& cq) {
  return static_cast<const CompletionQueue&>(cq).number();
}

// Its entry names the shared queue, since the QP has none and may be gone.
inline bool is_xrc_receive(const hw::Cqe& cqe) {
  return !cqe.is_send() && (cqe.qpn() & hw::qpn_xrc_target) != 0;
}

}  // namespace rdmadev::mlx4
