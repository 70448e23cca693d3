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

  // As PciModel's burst_size() and bar_write_burst().
  size_t blueflame_size(uint64_t offset, uint64_t first_word);
  void take_blueflame(uint64_t offset, std::span<const std::byte> wqe);

  // The engine that such a store is for, if it is a send doorbell.
  static std::optional<unsigned> engine_rung(const generic::Engines& engines, uint64_t offset,
                                             uint64_t value, unsigned size);

  bool step(Time now) {
    bool worked = verbs_.raise_due_events(now);
    for (unsigned engine = 0; engine < verbs_.engines(); ++engine) {
      worked = step_engine(engine, now) || worked;
    }
    return worked;
  }
  // The first runs the Ethernet queues too.
  bool step_engine(unsigned engine, Time now) {
    const bool sent_frames = engine == 0 && ethernet_ && ethernet_->step(now);
    return verbs_.step(engine, now) || sent_frames;
  }
  void catch_up(Time now) { verbs_.catch_up(now); }
  bool holds_events_back() const { return verbs_.holds_events_back(); }
  Time next_deadline() const {
    return std::min(verbs_.next_deadline(), ethernet_ ? ethernet_->next_deadline() : never);
  }

 private:
  void ring_send(uint32_t uar, uint64_t value);
  QueuePair* qp_awaiting(uint64_t offset, uint64_t first_word);

  Hca hca_;
  unsigned uar_shift_;
  Verbs verbs_;
  std::optional<Ethernet> ethernet_;
};

}  // namespace rdmadev::mlx5::emu
