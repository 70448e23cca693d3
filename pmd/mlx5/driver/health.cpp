#include "pmd/mlx5/driver/health.hpp"

#include <utility>

#include "lib/base/bits.hpp"
#include "lib/base/log.hpp"

namespace rdmadev::mlx5 {

// A device that has left the bus reads as all ones, and so has a syndrome.
bool Health::looks_well() {
  const uint32_t count = registers_.read(hw::InitialSeg::health_counter);
  return glimpsed_count_.exchange(count, std::memory_order_relaxed) != count &&
         registers_.read(hw::HealthBuffer::synd) == 0 &&
         registers_.read(hw::InitialSeg::nic_interface) == to_underlying(hw::NicInterface::full);
}

Result<> Health::check_presence() const {
  if (registers_.read_word(register_offset(hw::InitialSeg::fw_rev_major)) == all_ones) {
    return fail(EIO,
                "the device has left the bus (its registers read as all ones): check its slot and "
                "the kernel log");
  }
  return {};
}

Result<> Health::check_syndrome() {
  using hw::HealthBuffer;
  const hw::HealthSyndrome syndrome{static_cast<uint8_t>(registers_.read(HealthBuffer::synd))};
  if (syndrome == hw::HealthSyndrome{}) {
    logged_syndrome_ = syndrome;
  } else if (registers_.read(HealthBuffer::rfr) != 0) {
    return fail(EIO,
                "the firmware has failed: {} ({:#x}), extended syndrome {:#x}; reopen the device, "
                "which resets it",
                name_of(syndrome), to_underlying(syndrome),
                registers_.read(HealthBuffer::ext_synd));
  } else if (std::exchange(logged_syndrome_, syndrome) != syndrome) {
    log(LogLevel::warning,
        "{}: the firmware reports {} ({:#x}), extended syndrome {:#x}, and goes on", device_name_,
        name_of(syndrome), to_underlying(syndrome), registers_.read(HealthBuffer::ext_synd));
  }
  return {};
}

Result<> Health::check() {
  RDMADEV_TRY(check_presence());
  RDMADEV_TRY(check_syndrome());
  const hw::NicInterface state{
      static_cast<uint8_t>(registers_.read(hw::InitialSeg::nic_interface))};
  if (state == hw::NicInterface::disabled || state == hw::NicInterface::sw_reset) {
    return fail(EIO,
                "the firmware has disabled the function, as it does when another function resets "
                "the card; reopen the device");
  }
  return {};
}

Result<> Health::check_counter(Time now, Duration interval) {
  constexpr unsigned fatal_misses = 3;
  if (last_count_ && now - last_look_ < interval) {
    return {};
  }
  last_look_ = now;
  const uint32_t count = registers_.read(hw::InitialSeg::health_counter);
  misses_ = std::exchange(last_count_, count) == count ? misses_ + 1 : 0;
  if (misses_ >= fatal_misses) {
    return fail(ETIMEDOUT,
                "the firmware hangs: its health counter has stood still for {} ms; reopen the "
                "device, which resets it",
                interval / std::chrono::milliseconds{1} * fatal_misses);
  }
  return {};
}

}  // namespace rdmadev::mlx5
