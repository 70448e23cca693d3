// The one adapter and port that libibumad's names can mean.
#pragma once

#include <infiniband/umad.h>

#include <cstring>

#include "lib/compat/call.hpp"

namespace compat::umad {

inline void check_names(const char* ca_name, int port_number) {
  require(has_device() && (ca_name == nullptr || std::strcmp(ca_name, device_name) == 0), ENODEV,
          "the one adapter is rdmadev0");
  require(port_number == UMAD_ANY_PORT || port_number == only_port, EINVAL, "its one port is 1");
}

}  // namespace compat::umad
