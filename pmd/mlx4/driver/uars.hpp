// The UARs on which send queues ring, and whether they take WQEs by BlueFlame.
#pragma once

#include "lib/rdmadev/doorbell_pages.hpp"
#include "pmd/mlx4/driver/doorbell.hpp"
#include "pmd/mlx4/driver/lifecycle.hpp"

namespace rdmadev::mlx4 {

struct Adapter;

class Uars {
 public:
  explicit Uars(Adapter& adapter) : adapter_(adapter) {}

  Result<> start(rdmadev_info& info);

  // For a user's QP. With a null lease, a QP rings on the UAR that serves the CQs.
  DoorbellPages::Lease take() { return pages_.take(); }
  uint32_t uar_of(const DoorbellPages::Lease& page) const;
  Doorbell doorbell_for(const DoorbellPages::Lease& page, uint32_t qpn) const;

 private:
  Adapter& adapter_;
  DoorbellPages pages_;
  bool uses_blueflame_ = false;
};

}  // namespace rdmadev::mlx4
