// What the card says of itself.
#pragma once

#include "pmd/mlx4/driver/icm.hpp"
#include "pmd/mlx4/hw/icm.hpp"

namespace rdmadev::mlx4 {

class Capabilities {
 public:
  using Fields = hw::QueryDevCapOut;

  Capabilities() = default;
  explicit Capabilities(const Record<Fields>& reply) : reply_(reply) {}

  template <class F>
  auto operator[](F field) const {
    return reply_.view().get(field);
  }
  uint32_t count(Field<Fields> log_field) const {
    return 1U << std::min(reply_.view().get(log_field), 31U);
  }
  // Of hw::dev_cap, and of hw::bmme.
  bool has(uint64_t flags) const { return ((*this)[Fields::flags] & flags) == flags; }
  bool has_extension(uint32_t flags) const {
    return ((*this)[Fields::bmme_flags] & flags) == flags;
  }

  // A whole cache line for each entry, where the card can, so that it never writes one being read.
  unsigned log_cqe_size() const { return has(hw::dev_cap::cqe_64b) ? 6 : 5; }
  unsigned log_eqe_size() const { return has(hw::dev_cap::eqe_64b) ? 6 : 5; }
  bool has_windows() const {
    return has(hw::dev_cap::mem_window) || has_extension(hw::bmme::type_2_win);
  }
  bool steers_frames() const { return has(hw::dev_cap::vep_uc_steer | hw::dev_cap::vep_mc_steer); }
  // In bytes, at the start of the doorbell BAR.
  uint64_t uar_area_size() const { return uint64_t{count(Fields::log_uar_sz)} << 20; }
  uint32_t max_send_wqe() const;
  // Requests are counted in 16 bits.
  uint32_t max_queue_size(Field<Fields> log_field) const {
    return std::min(count(log_field), 1U << 15);
  }

  // All but the counts of objects.
  void describe(rdmadev_info& info) const;

 private:
  uint64_t features() const;

  Record<Fields> reply_;
};

}  // namespace rdmadev::mlx4
