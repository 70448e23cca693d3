// The requests that a QP makes by itself for tag matching: a READ of each matched message, and
// after it a SEND that tells the peer.
#pragma once

#include "lib/base/reserve.hpp"
#include "lib/emu/engine/history.hpp"
#include "lib/emu/work.hpp"

namespace rdmadev::emu {

enum class Origin : uint8_t { send_queue, rendezvous };

class RendezvousQueue : public reserve::Allocated {
 public:
  explicit RendezvousQueue(WorkQueues& queues) : queues_(queues) {}

  bool empty() const { return jobs_.empty(); }
  void add(const ReceiveWqe& receive, const ReceiveCompletion& completion);

  // As in WorkQueues.
  bool fetch(SendWqe& wqe);
  void reload(SendWqe& wqe) const;
  void complete(uint64_t cookie, Status status);

  uint32_t pd_of(uint64_t cookie) const { return jobs_[cookie / 2].receive.pd; }

 private:
  struct Job {
    ReceiveWqe receive;
    ReceiveCompletion completion;
  };

  WorkQueues& queues_;
  History<Job> jobs_;
  // A cookie is twice the job's serial number, plus one for its SEND.
  uint64_t reads_fetched_ = 0;
  uint64_t reads_done_ = 0;
  uint64_t sends_fetched_ = 0;
};

}  // namespace rdmadev::emu
