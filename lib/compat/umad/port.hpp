// The one adapter and port that libibumad's names can mean.
#pragma once

#include <infiniband/umad.h>

#include <cstring>

#include "lib/compat/call.hpp"

namespace compat::umad {

// As in libibumad, the name is looked up only when the port is left open. Otherwise a wrong name or
// port shows later, as `not_found`.
inline void check_names(const char* ca_name, int port_number, int not_found) {
  const bool is_ours =
      has_device() && (ca_name == nullptr || std::strcmp(ca_name, device_name()) == 0);
  require(is_ours, port_number == UMAD_ANY_PORT ? ENODEV : not_found,
          line_of("the one adapter is {}; --name gives it another name", device_name()).data());
  require(port_number == UMAD_ANY_PORT || port_number == only_port, not_found, "its one port is 1");
}

inline Call call_on_port(int descriptor, const char* function = __builtin_FUNCTION()) {
  return {function, "descriptor", static_cast<uint32_t>(descriptor)};
}

}  // namespace compat::umad
