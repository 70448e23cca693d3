// A run may have several devices, and each public call works on one of them: the calling thread's
// selected device. A call selects it by checking its first handle, and a progress thread has its
// own selected for good. Functions such as device() and per_device() refer to that device.
#pragma once

#include <array>
#include <ranges>

#include "lib/compat/environment.hpp"
#include "lib/compat/origin.hpp"

namespace compat {

using environment::DeviceNumber;
using environment::most_devices;

// How many rdmadev-run has named.
unsigned device_count();
inline auto all_devices() { return std::views::iota(DeviceNumber{0}, device_count()); }

DeviceNumber selected_device();
// It throws a Failure if the call has already selected another.
void select_device(DeviceNumber number);

// At its end the selection is as it was before.
class DeviceScope {
 public:
  // For a public call, which has yet to select.
  DeviceScope();
  explicit DeviceScope(DeviceNumber selected);
  DeviceScope(const DeviceScope&) = delete;
  ~DeviceScope();

  struct Selection {
    DeviceNumber number = 0;
    bool is_made = false;
  };

 private:
  Selection outer_;
};

// As process_wide(), with a T for each device.
template <class T>
T& per_device() {
  return process_wide<std::array<T, most_devices>>()[selected_device()];
}

}  // namespace compat
