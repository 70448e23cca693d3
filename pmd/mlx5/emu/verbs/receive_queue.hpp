// Receive WQEs in host memory: a QP's ring, or the linked list of a shared queue.
#pragma once

#include "lib/emu/work.hpp"
#include "pmd/mlx5/emu/verbs/common.hpp"
#include "pmd/mlx5/hw/wq.hpp"

namespace rdmadev::mlx5::emu {

struct ReceiveShape {
  hw::WqType type;
  uint32_t log_size;
  uint32_t log_stride;  // of the whole WQE, in bytes

  uint64_t bytes() const { return uint64_t{1} << (log_size + log_stride); }
};

class ReceiveQueue {
 public:
  ReceiveQueue(QueueMemory memory, ReceiveShape shape, DoorbellRecord producer)
      : memory_(std::move(memory)), shape_(shape), producer_(producer) {}

  // Receives have no doorbell: the record is read again whenever too few are known.
  bool holds(uint16_t count) {
    if (static_cast<uint16_t>(posted_ - taken_) < count) {
      posted_ = static_cast<uint16_t>(producer_.read().value_or(posted_));
    }
    return static_cast<uint16_t>(posted_ - taken_) >= count;
  }

  // Only when it holds one. Sets the segments, and the cookie to the CQE's wqe_counter.
  generic::Take take(generic::ReceiveWqe& wqe);
  // Of a ring. Returns the CQE's wqe_counter.
  uint16_t discard() { return taken_++; }
  void rewind() { taken_ = posted_ = head_ = 0; }

  uint16_t taken() const { return taken_; }
  uint16_t posted() const { return static_cast<uint16_t>(producer_.peek().value_or(posted_)); }

 private:
  QueueMemory memory_;
  ReceiveShape shape_;
  DoorbellRecord producer_;
  uint16_t taken_ = 0;
  uint16_t posted_ = 0;
  uint16_t head_ = 0;  // of a linked list
};

}  // namespace rdmadev::mlx5::emu
