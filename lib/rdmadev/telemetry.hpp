// Serves the open devices' counters to DPDK's telemetry.
#pragma once

#include <rdmadev.h>

namespace rdmadev::telemetry {

// The device gets the lowest number that is free. Neither may be called under the device's lock.
void publish(rdmadev_device* device);
// Returns once no query is using the device.
void withdraw(const rdmadev_device* device);

}  // namespace rdmadev::telemetry
