// From a card that has just been reset to one that takes queues, and back.
#pragma once

#include "pmd/mlx4/driver/event_ring.hpp"
#include "pmd/mlx4/driver/numbers.hpp"
#include "pmd/mlx4/driver/profile.hpp"

namespace rdmadev::mlx4 {

class Lifecycle {
 public:
  Lifecycle(Device& owner, Duration timeout) : device(owner), firmware(owner, timeout) {}

  Result<> bring_up();
  // Undoes as much as bring_up() did.
  Result<> tear_down();
  void describe(rdmadev_info& info) const;

  // Each with the ICM that its context needs.
  Result<Number> take_qp();
  Result<Number> take_cq() { return take(cq_numbers_, profile.cqc, hw::CmptType::cq); }
  Result<Number> take_srq() { return take(srq_numbers_, profile.srqc, hw::CmptType::srq); }
  Result<Number> take_key_index();

  Result<QueueMemory> allocate_queue(uint64_t bytes, std::string_view purpose) {
    return QueueMemory::allocate(device.memory(), translations, bytes, purpose);
  }
  uint64_t uar_offset() const;

  Device& device;
  Firmware firmware;
  Capabilities caps;
  Profile profile;
  Icm icm{firmware, device.memory()};
  Translations translations{icm};
  EventRing events{device, firmware};
  NumberPool pd_numbers;
  NumberPool xrcd_numbers;
  uint32_t uar = 0;          // of the CQs, and of the driver's own QPs
  uint32_t special_qps = 0;  // the first of their block

 private:
  Result<> start_firmware();
  Result<> provide_tables();
  Result<> provide_qps(uint32_t first, uint32_t count);
  Result<> open_events();
  Result<Number> take(NumberPool& pool, const IcmTable& contexts, hw::CmptType type);

  Record<hw::QueryFwOut> version_;
  DmaBuffer firmware_area_;
  DmaBuffer auxiliary_area_;
  bool initialised_ = false;
  NumberPool qp_numbers_;
  NumberPool cq_numbers_;
  NumberPool srq_numbers_;
  NumberPool key_indexes_;
};

}  // namespace rdmadev::mlx4
