// A running HCA with its queues, and the doorbells that reach them.
#pragma once

#include "pmd/mlx5/emu/ethernet/ethernet.hpp"
#include "pmd/mlx5/emu/hca.hpp"
#include "pmd/mlx5/emu/verbs/verbs.hpp"

namespace rdmadev::mlx5::emu {

class DataPath {
 public:
  DataPath(Card card, const Capabilities& capabilities, uint16_t issi);

  Hca& hca() { return hca_; }

  // A store to BAR 0, past the initialisation segment.
  void ring(uint64_t offset, uint64_t value, unsigned size);

  bool step(Time now) {
    const bool sent_frames = ethernet_ && ethernet_->step(now);
    return verbs_.step(now) || sent_frames;
  }
  Time next_deadline() const {
    return std::min(verbs_.next_deadline(), ethernet_ ? ethernet_->next_deadline() : never);
  }

 private:
  void ring_send(uint32_t uar, uint64_t value);

  Hca hca_;
  unsigned uar_shift_;
  Verbs verbs_;
  std::optional<Ethernet> ethernet_;
};

}  // namespace rdmadev::mlx5::emu
