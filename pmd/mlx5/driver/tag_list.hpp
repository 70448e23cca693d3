// The tags that a shared receive queue matches. The device keeps the list; the driver changes it
// through a QP of its own, and keeps what it needs to complete each entry.
#pragma once

#include "pmd/mlx5/driver/queue_pair.hpp"
#include "pmd/mlx5/hw/cqe.hpp"

namespace rdmadev::mlx5 {

class TagList {
 public:
  static Result<std::unique_ptr<TagList>> create(Adapter& adapter, rdmadev_pd& pd,
                                                 SharedReceiveQueue& srq);

  explicit TagList(SharedReceiveQueue& srq);
  Result<std::unique_ptr<Job>> start_close();
  // For a device that has been stopped.
  void flush_operations();

  // Returns false for an entry that gives the caller nothing.
  bool complete(const hw::Cqe& cqe, rdmadev_wc& completion);

 private:
  struct Tag {
    uint64_t wr_id = 0;
    uint16_t next_free = 0;
    uint16_t phase = 0;    // the caller's count of unexpected messages when it was added
    uint16_t holds = 0;    // completions still to come that name it
    bool in_list = false;  // as far as the driver knows
  };

  // An operation whose CQE is still to come.
  struct Pending {
    uint64_t wr_id;
    uint16_t block;
    uint16_t opcode;
    uint16_t tag;
    bool wanted;  // by the caller
  };

  static uint16_t post(rdmadev_srq* handle, rdmadev_tag_op* ops, uint16_t count);
  bool may_post(const rdmadev_tag_op& op) const;
  void write(rdmadev_tag_op& op);
  bool complete_operation(const hw::Cqe& cqe, rdmadev_wc& completion);
  bool complete_match(const hw::Cqe& cqe, rdmadev_wc& completion);
  void release(uint16_t index);

  SharedReceiveQueue& srq_;
  std::unique_ptr<QueuePair> control_;
  std::vector<Tag> tags_;
  // The free entries. An append names the next one too, so the tail is never used.
  uint16_t head_ = 0;
  uint16_t tail_ = 0;
  std::vector<Pending> pending_;  // a ring, whose size is a power of two
  uint32_t pending_begun_ = 0;
  uint32_t pending_ended_ = 0;
  uint32_t unexpected_seen_ = 0;
  uint32_t unexpected_reported_ = 0;
};

}  // namespace rdmadev::mlx5
