// Reads the firmware's state of health from the initialisation segment, by the rules of Linux's
// mlx5/core/health.c. Each check returns an error if the device cannot go on.
#pragma once

#include <atomic>
#include <optional>

#include "pmd/mlx5/driver/registers.hpp"

namespace rdmadev::mlx5 {

class Health {
 public:
  // The name is for the log, and must outlive this.
  Health(Registers registers, const char* device_name)
      : registers_(registers), device_name_(device_name) {}

  // If so, the checks below can be left out. Any thread may ask, without the device's lock.
  bool looks_well();

  Result<> check_presence() const;
  // An assertion that the firmware survives is logged, once.
  Result<> check_syndrome();
  // Both of those, and whether the function is still enabled. For a device with a command queue.
  Result<> check();
  // The firmware counts for as long as it runs. This looks at most once in each interval.
  Result<> check_counter(Time now, Duration interval);

 private:
  Registers registers_;
  const char* device_name_;
  std::atomic<uint32_t> glimpsed_count_ = 0;  // by looks_well()
  hw::HealthSyndrome logged_syndrome_{};
  std::optional<uint32_t> last_count_;
  Time last_look_;
  unsigned misses_ = 0;
};

}  // namespace rdmadev::mlx5
