// The card from INIT_HCA to CLOSE_HCA: its objects, and the doorbells that reach them.
#pragma once

#include "pmd/mlx4/emu/qps.hpp"
#include "pmd/mlx4/emu/steering.hpp"

namespace rdmadev::mlx4::emu {

class Hca {
 public:
  Hca(generic::PciHost& host, const Chip& chip, Profile profile);
  ~Hca();

  const Profile& profile() const { return profile_; }
  const CommandTable& commands() const { return commands_; }
  const Events& events() const { return events_; }

  void ring(uint64_t offset, uint64_t value, unsigned size);
  // As PciModel's burst_size() and bar_write_burst().
  size_t blueflame_size(uint64_t offset, uint64_t first_word) const;
  void take_blueflame(uint64_t offset, std::span<const std::byte> wqe);

  bool step() { return qps_.step(); }
  Time next_deadline() const { return qps_.next_deadline(); }

 private:
  // False if there is no such doorbell.
  bool ring_notification(uint32_t uar, uint64_t within, uint64_t value, unsigned size);
  bool ring_by_blueflame(uint64_t offset, uint64_t value, unsigned size);
  uint32_t uar_of_blueflame(uint64_t offset) const {
    return (offset - uar_area_size) >> profile_.uar_shift;
  }
  QueuePair* qp_awaiting(uint64_t offset, uint64_t first_word) const;

  Profile profile_;
  CommandTable commands_;
  Events events_;
  Card card_;
  Cqs cqs_;
  Srqs srqs_;
  Qps qps_;
  Steering steering_;
};

}  // namespace rdmadev::mlx4::emu
