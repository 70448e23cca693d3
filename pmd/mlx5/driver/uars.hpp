// The doorbell pages (UARs) of send queues, and whether they take WQEs by BlueFlame.
#pragma once

#include "lib/rdmadev/doorbell_pages.hpp"
#include "pmd/mlx5/driver/doorbell.hpp"
#include "pmd/mlx5/driver/lifecycle.hpp"

namespace rdmadev::mlx5 {

struct Adapter;

class Uars {
 public:
  // Where a send queue rings.
  struct Place {
    uint32_t uar;
    Doorbell doorbell;
    DoorbellPages::Lease page;
  };

  explicit Uars(Adapter& adapter) : adapter_(adapter) {}

  Result<> start(rdmadev_info& info);
  Result<> stop();

  // For a user's QP.
  Place take();
  // For the driver's own queues: a register of the UAR that serves the CQs and the EQ too.
  Place shared(uint32_t register_index = 0) const;

 private:
  void add_page();
  uint64_t end_of_uncached_part() const;
  Doorbell doorbell_at(uint32_t uar, uint32_t register_index, Doorbell::Mode mode) const;

  Adapter& adapter_;
  DoorbellPages pages_;
  std::vector<uint32_t> passed_over_;  // those in the shared UAR's host page
  bool can_grow_ = false;
  bool is_combined_ = false;
};

}  // namespace rdmadev::mlx5
