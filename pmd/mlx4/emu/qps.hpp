// The QPs that the card owns, and their commands.
#pragma once

#include "pmd/mlx4/emu/queue_pair.hpp"

namespace rdmadev::mlx4::emu {

class Qps {
 public:
  Qps(const Card& card, const Cqs& cqs, const Srqs& srqs, CommandTable& commands);

  QueuePair* find(uint32_t number) const {
    QueuePair* qp = table_.find(index_of(number));
    return qp != nullptr && qp->number() == number ? qp : nullptr;
  }

  // False for another UAR than the QP's. A QP in RESET hears nothing.
  bool ring(uint32_t uar, uint32_t number) const {
    QueuePair* qp = find(number);
    return qp == nullptr || qp->ring(uar);
  }

  bool step() { return (!backlog_.entries.empty() || !watched_.empty()) && do_background_work(); }
  Time next_deadline() const;

 private:
  uint32_t index_of(uint32_t number) const { return number & (card_.profile.qpc.count - 1); }
  bool do_background_work();
  Result<QueuePair*> get(const Command& command) const;
  bool is_special(uint32_t number) const {
    return special_base_ != 0 && number - special_base_ < hw::special_qp_block;
  }
  Result<generic::QpType> type_of(uint32_t number, const PortControl& port,
                                  ConstView<hw::QpContext> context) const;
  Result<> make_queues(uint32_t number, generic::QpType type, ConstView<hw::QpContext> context,
                       QueuePair::Parts& parts) const;
  Result<> create(Command& command);
  Result<> reset(const Command& command);
  Result<> query(Command& command) const;
  Result<> set_special(const Command& command);

  const Card& card_;
  const Cqs& cqs_;
  const Srqs& srqs_;
  FrameBacklog backlog_;
  ObjectTable<QueuePair> table_;
  uint32_t special_base_ = 0;
  std::vector<QueuePair*> watched_;  // under prefetch=early
};

}  // namespace rdmadev::mlx4::emu
