// Where receives come from: a QP's own ring, or a shared queue's linked list.
#pragma once

#include "lib/emu/card/wqe_reader.hpp"
#include "pmd/mlx4/emu/cq.hpp"
#include "pmd/mlx4/hw/srq.hpp"

namespace rdmadev::mlx4::emu {

struct QueueShape {
  uint64_t offset;  // in the buffer
  unsigned log_size;
  unsigned log_stride;

  uint32_t size() const { return 1U << log_size; }
  uint32_t stride() const { return 1U << log_stride; }
  uint64_t bytes() const { return uint64_t{size()} << log_stride; }
  uint64_t place(uint32_t index) const {
    return offset + (uint64_t{index & (size() - 1)} << log_stride);
  }
};

class ReceiveQueue {
 public:
  ReceiveQueue(QueueBuffer buffer, QueueShape shape, DoorbellRecord producer, uint32_t pd,
               bool linked)
      : buffer_(std::move(buffer)), shape_(shape), producer_(producer), pd_(pd), linked_(linked) {}

  uint32_t pd() const { return pd_; }
  uint16_t taken() const { return taken_; }
  // Reads the doorbell record, unless it knows of that many.
  uint16_t available(uint16_t enough) {
    if (static_cast<uint16_t>(posted_ - taken_) < enough) {
      const auto counter = static_cast<uint16_t>(producer_.read().value_or(posted_));
      posted_ = static_cast<uint16_t>(counter - taken_) <= shape_.size() ? counter : posted_;
    }
    return posted_ - taken_;
  }

  // The cookie is the WQE's index.
  generic::Take take(generic::ReceiveWqe& wqe);

 private:
  QueueBuffer buffer_;
  QueueShape shape_;
  DoorbellRecord producer_;
  uint32_t pd_;
  bool linked_;
  uint16_t posted_ = 0;
  uint16_t taken_ = 0;
  uint16_t next_ = 0;
};

struct Srq {
  generic::Take take(generic::ReceiveWqe& wqe);
  Result<Record<hw::SrqContext>> query() const;

  uint32_t number;
  const Events& events;
  IcmContext<hw::SrqContext> context;
  ReceiveQueue queue;
  uint32_t xrcd;
  std::shared_ptr<Cq> cq;  // for XRC
  uint16_t limit;
};

class Srqs {
 public:
  Srqs(const Card& card, const Cqs& cqs, CommandTable& commands);

  const ObjectTable<Srq>& table() const { return table_; }

 private:
  Result<> create(Command& command);
  Result<> arm(const Command& command);

  const Card& card_;
  const Cqs& cqs_;
  ObjectTable<Srq> table_;
};

}  // namespace rdmadev::mlx4::emu
