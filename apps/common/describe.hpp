// Devices and their counters, as text, and a device as JSON too.
#pragma once

#include <rdmadev_counters.h>

#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <vector>

#include "apps/common/device.hpp"

namespace app {

// In the manner of ibv_devinfo -v.
std::string describe(const Device& device);
// The same rows. Scripts depend on the keys, which docs/operating.md lists.
nlohmann::ordered_json describe_as_json(const Device& device);

// An IPv4-mapped one as an IPv4 address.
std::string gid_text(const rdmadev_gid& gid);

using Counters = std::vector<rdmadev_counter>;

Counters read_counters(rdmadev_device* device);
Counters read_counters(rdmadev_qp* qp);
// One indented line for each.
std::string describe(const Counters& counters, bool hide_zeros);

}  // namespace app
