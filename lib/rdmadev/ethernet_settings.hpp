// The keys that set up an Ethernet port for its fabric. What has no key stays as the port has it.
#pragma once

#include <rdmadev_ethernet.h>

#include <array>
#include <optional>

#include "lib/base/device_args.hpp"

namespace rdmadev {

inline constexpr unsigned ethernet_priorities = 8;
inline constexpr unsigned dscp_count = 64;

// The priority of each DSCP.
using DscpMap = std::array<uint8_t, dscp_count>;

// A DSCP's class selector, which is its top three bits.
inline constexpr DscpMap default_dscp_map = [] {
  DscpMap map{};
  for (unsigned dscp = 0; dscp < dscp_count; ++dscp) {
    map[dscp] = dscp / (dscp_count / ethernet_priorities);
  }
  return map;
}();

struct EthernetSettings {
  static constexpr uint32_t any_speed = 0;

  static Result<EthernetSettings> take(DeviceArgs& args);

  // One of the keys that were given, for a refusal. Empty if none was.
  std::string_view given_key;

  std::optional<uint8_t> pfc;                               // pfc=, a bit for each priority
  std::optional<rdmadev_trust> trust;                       // trust=
  std::array<std::optional<uint8_t>, dscp_count> dscp_map;  // dscp_map=
  std::optional<uint32_t> speed_mbps;                       // speed=
  bool autoneg = true;                                      // autoneg=, which goes with speed=
  std::optional<rdmadev_fec> fec;                           // fec=
};

}  // namespace rdmadev
