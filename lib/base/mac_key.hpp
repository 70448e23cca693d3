// The key mac=, of a device or of its memif.
#pragma once

#include <rte_ether.h>

#include <array>

#include "lib/base/device_args.hpp"

namespace rdmadev {

inline Result<std::optional<std::array<uint8_t, RTE_ETHER_ADDR_LEN>>> take_mac(DeviceArgs& args) {
  const auto text = RDMADEV_TRY(args.take("mac"));
  if (!text) {
    return std::nullopt;
  }
  rte_ether_addr address{};
  if (rte_ether_unformat_addr(text->c_str(), &address) != 0 ||
      rte_is_valid_assigned_ether_addr(&address) == 0) {
    return fail(EINVAL, "{}: mac={} is not a unicast address such as 02:00:00:00:00:01",
                args.name(), *text);
  }
  return std::to_array(address.addr_bytes);
}

}  // namespace rdmadev
