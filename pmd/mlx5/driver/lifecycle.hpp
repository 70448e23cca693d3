// Takes the function from reset to where it can hold queues, and back.
#pragma once

#include "pmd/mlx5/driver/capabilities.hpp"

namespace rdmadev::mlx5 {

class Lifecycle {
 public:
  Lifecycle(PciFunction& function, Firmware& firmware) : function_(function), firmware_(firmware) {}

  Result<> bring_up(bool logs_model = false);
  // Undoes as much as bring_up() did.
  Result<> tear_down();
  // TEARDOWN_HCA and DISABLE_HCA alone. They destroy whatever objects the function still has.
  Result<> halt();

  const Capabilities& capabilities() const { return capabilities_; }
  // The doorbell page (UAR) of the EQ and the CQs.
  uint32_t uar() const { return *uar_; }
  Result<uint32_t> allocate_uar();
  Result<> free_uar(uint32_t uar);

 private:
  Result<uint32_t> choose_issi();
  Result<> declare_little_endian();
  Result<> initialise();

  PciFunction& function_;
  Firmware& firmware_;
  Capabilities capabilities_;
  bool enabled_ = false;
  bool initialised_ = false;
  std::optional<uint32_t> uar_;
};

}  // namespace rdmadev::mlx5
