// The devices of this process, which the three libraries share. They live in libibverbs. Each
// function here is about the selected device (see selection.hpp).
#pragma once

#include <infiniband/verbs.h>
#include <rdmadev.h>

#include <bit>
#include <functional>

#include "lib/compat/selection.hpp"

namespace compat {

inline constexpr uint8_t only_port = 1;
inline constexpr uint32_t qp_number_mask = 0xffffff;
inline constexpr uint8_t usual_hop_limit = 64;  // what Linux and the driver give IP packets

// Whether rdmadev-run has named a device.
inline bool has_device() { return device_count() != 0; }
inline const char* device_name() { return environment::name_of_device(selected_device()); }
// What ibv_get_device_list() shows of it.
ibv_device* visible_device();
// The first call opens it. This throws a Failure.
rdmadev_device* device();
const rdmadev_info& device_info();
bool is_infiniband();
// Whether another process of the run has the launcher's place on the fabric.
bool is_further_member();
// It has raised IBV_EVENT_DEVICE_FATAL, and will not come back.
bool device_has_failed();
// How many leading bits of this address make it a neighbour of the port: all 128 for one of the
// port's own, and 0 for one that lies in none of its subnets.
unsigned subnet_match(const ibv_gid& address);

// The hold that a context or a umad port has on the device. If the device has been used only under
// such holds and none is left, fork() closes it, so that either process may open it next.
struct DeviceUse {
  DeviceUse();
  DeviceUse(const DeviceUse&) = delete;
  ~DeviceUse();

  const DeviceNumber device = selected_device();
};

// librdmacm never closes its context. If nothing lives on it, the first call gives up its hold for
// the time of a fork(), and the second takes it again. No other thread may use the context.
void pause_use_of_device(ibv_context* context);
void resume_use_of_device(ibv_context* context);
// Whether the program has threads other than the caller.
bool has_other_threads();

// From now on its progress thread calls this after each step, also once the device has been closed
// and opened again. It says whether it found anything.
void watch(std::function<bool()> look);

// The process is ending, and the watchers get their last few calls.
bool is_exiting();

// Prints a line with --verbose, mostly why a call fails: errno alone says little.
void explain(const char* reason);

inline ibv_mtu mtu_code(uint32_t bytes) {
  return static_cast<ibv_mtu>(std::bit_width(bytes / 256));
}
ibv_ah_attr address_of(const rdmadev_path& path);
ibv_qp_attr attributes_of(const rdmadev_qp_attr& attr);

}  // namespace compat
