// The QP's side of a connection.
#pragma once

#include "lib/cm/connection.hpp"
#include "lib/rdmadev/device.hpp"

namespace rdmadev::cm {

struct Transition {
  rdmadev_qp_attr attr;
  uint32_t mask;
};

// The attributes that take a QP to INIT, RTR or RTS. An RC QP gets the rights that Linux's
// cm_init_qp_init_attr() gives it.
Transition transition_to(rdmadev_qp_state state, const Terms& terms, const rdmadev_info& device,
                         uint8_t min_rnr_timer);

// A weak reference to an id's QP, which the application may destroy at any time.
class AttachedQp {
 public:
  explicit AttachedQp(rdmadev_qp& qp);

  // It waits neither for the firmware nor for the device's lock. Repeat the call, with the same
  // transition, until it gives a result.
  std::optional<Result<>> try_modify(const Transition& transition);
  // It waits for both.
  Result<> modify(const Transition& transition);

  // True after an earlier attempt ran out of memory between RTR and RTS.
  bool is_in_rtr() const;

  const uint32_t number;
  const bool srq;

 private:
  // Null if it has been destroyed. It needs the device's lock.
  rdmadev_qp* find() const;

  Device& device_;
  std::weak_ptr<rdmadev_qp*> qp_;
  rdmadev_op* change_ = nullptr;
};

}  // namespace rdmadev::cm
