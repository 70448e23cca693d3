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

  // These drive the port too.
  bool step(Time now) {
    const bool raised = cqs_.step(now);
    return transport_->step(now) || raised;
  }
  Time next_deadline() const { return std::min(transport_->next_deadline(), cqs_.next_deadline()); }

  const ObjectTable<Cq>& cqs() const { return cqs_.table(); }
  Mkeys& mkeys() { return mkeys_; }

 private:
  Mkeys mkeys_;
  UmrEngine umr_;
  Cqs cqs_;
  Srqs srqs_;
  std::unique_ptr<generic::Transport> transport_;
  Qps qps_;
};

}  // namespace rdmadev::mlx5::emu
