// A running HCA with its queues, and the doorbells that reach them.
#pragma once

#include "pmd/mlx5/emu/hca.hpp"
#include "pmd/mlx5/emu/verbs/verbs.hpp"

namespace rdmadev::mlx5::emu {

class DataPath {
 public:
  DataPath(Card card, const Capabilities& capabilities, uint16_t issi);

  Hca& hca() { return hca_; }

  // A store to BAR 0, past the initialisation segment.
  void ring(uint64_t offset, uint64_t value, unsigned size);

  bool step(Time now) { return verbs_.step(now); }
  Time next_deadline() const { return verbs_.next_deadline(); }

 private:
  Hca hca_;
  unsigned uar_shift_;
  Verbs verbs_;
};

}  // namespace rdmadev::mlx5::emu
