// A poll-mode host's queue. Each command's data get a fast registration of their own, unless they
// travel in its capsule.
#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "lib/nvmf/buffer.hpp"
#include "lib/nvmf/protocol.hpp"

namespace nvmf {

// An IPv4 or IPv6 address, or a GID. Throws if it is none.
sockaddr_storage parse_address(const std::string& text, uint16_t port);

// The way to a target.
struct Route {
  rdmadev_device* device;
  rdmadev_pd* pd;
  sockaddr_storage address;
  std::chrono::seconds timeout{30};    // for any one answer
  std::function<void()> idle = [] {};  // called while a function waits
  uint8_t type_of_service = 0;
};

// Every function throws once the connection has failed.
class HostQueue {
 public:
  struct Done {
    uint64_t tag;
    Completion completion;
  };

  // Makes the RDMA connection. All data lie in `memory`, and no command has more than max_length.
  HostQueue(const Route& route, const Buffer& memory, uint32_t max_length, QueueRequest request);

  bool is_full() const { return free_.empty(); }
  rdmadev_qp* qp() const { return qp_.get(); }
  uint64_t remote_invalidations() const { return remote_invalidations_; }
  // From now on, data of up to this size go to the target in their command's capsule.
  void set_in_capsule_limit(uint32_t bytes) { in_capsule_limit_ = bytes; }

  // The next poll() sends it, and until then the caller may alter the command.
  Command& submit(const Command& command, std::span<std::byte> data, uint64_t tag);
  // A capsule that the caller has built in the memory. This only sets its command's id.
  void submit_capsule(std::span<std::byte> capsule, uint64_t tag);

  // Valid until the next call. The target can no longer reach these commands' data.
  std::span<const Done> poll();
  void check_connection();

  // Waits for the only command that is about to complete.
  Completion wait();
  Completion run(const Command& command, std::span<std::byte> data = {});

 private:
  struct Slot {
    uint16_t id;
    uint64_t tag;
    bool awaits_answer;
    unsigned sends_pending;
    bool is_registered;
    uint32_t key;
    Completion completion;
    rdmadev_sge elements[2];  // the command, and any data in its capsule
    rdmadev::Mr region;
  };

  void connect(const QueueRequest& request);
  void await_event(rdmadev_cm_event_type expected);
  Slot& take_slot(uint64_t tag);
  Sgl register_data(Slot& slot, std::span<std::byte> data, bool target_writes);
  rdmadev_send_wr& queue_send(Slot& slot, rdmadev_wr_opcode opcode);
  void queue_capsule(Slot& slot, uint8_t elements);
  void queue_receive(size_t index);
  void post();
  void take_answer(const rdmadev_wc& completion);
  void take_sends_until(uint64_t number);
  void finish_if_done(Slot& slot);
  Command* commands() const;
  Completion* answers() const;

  const Route& route_;
  const Buffer& memory_;
  uint32_t max_pages_;
  uint32_t in_capsule_limit_ = 0;
  std::vector<Slot> slots_;
  Buffer capsules_;
  std::vector<rdmadev_sge> answer_elements_;
  rdmadev::Cq cq_;
  rdmadev::CmChannel channel_;
  rdmadev::Qp qp_;
  rdmadev::CmId id_;

  std::vector<Slot*> free_;
  std::deque<Slot*> sending_;  // in the send queue's order
  std::vector<rdmadev_send_wr> unposted_registrations_;
  std::vector<rdmadev_send_wr> unposted_sends_;
  std::vector<rdmadev_recv_wr> unposted_receives_;
  std::vector<Done> done_;
  uint64_t sends_queued_ = 0;
  uint64_t remote_invalidations_ = 0;
};

}  // namespace nvmf
