// The key mac=, of a device or of its memif.
#pragma once

#include <rte_ether.h>

#include "lib/base/device_args.hpp"
#include "lib/wire/address.hpp"

namespace rdmadev::emu {

inline Result<std::optional<wire::Mac>> take_mac(DeviceArgs& args) {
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

}  // namespace rdmadev::emu
