// The RDMA half of the emulated ConnectX: keys, CQs, SRQs and QPs over the shared transport.
#pragma once

#include "pmd/mlx5/emu/verbs/qps.hpp"

namespace rdmadev::mlx5::emu {

class Verbs {
 public:
  // Adds its commands to the HCA's.
  Verbs(Hca& hca, generic::Port& port);

  static void advertise(Capabilities& capabilities);

  // A doorbell's eight bytes as they were stored.
  void ring_send(uint32_t uar, uint64_t value);
  void ring_cq(uint32_t uar, uint64_t value);
  QueuePair* find_qp(uint32_t number) const { return qps_.find(number); }

  // Whether any CQ is delaying an event for moderation, which needs a step of the whole card.
  bool holds_events_back() const { return cqs_.holds_events_back(); }
  bool raise_due_events(Time now) { return holds_events_back() && cqs_.raise_due_events(now); }

  // These drive the port too.
  unsigned engines() const { return transports_.size(); }
  bool step(unsigned engine, Time now) {
    cqs_.set_time(now);
    return transports_[engine]->step(now);
  }
  void catch_up(Time now) {
    cqs_.set_time(now);
    for (const auto& transport : transports_) {
      transport->catch_up(now);
    }
  }
  Time next_deadline() const;

  const ObjectTable<Cq>& cqs() const { return cqs_.table(); }
  Mkeys& mkeys() { return mkeys_; }

 private:
  Mkeys mkeys_;
  UmrExecutor umr_;
  Cqs cqs_;
  Srqs srqs_;
  Transports transports_;
  Qps qps_;
};

}  // namespace rdmadev::mlx5::emu
