// What libibumad's names of adapters and ports mean.
#pragma once

#include <infiniband/umad.h>

#include "lib/compat/call.hpp"

namespace compat::umad {

// Selects the adapter of that name, or with no name the one that libibumad would choose. It throws
// a Failure. As in libibumad, the name is looked up only when the port is left open. Otherwise a
// wrong name or port shows later, as `not_found`.
void select_adapter(const char* ca_name, int port_number, int not_found);

inline Call call_on_port(int descriptor, const char* function = __builtin_FUNCTION()) {
  return {function, "descriptor", static_cast<uint32_t>(descriptor)};
}

}  // namespace compat::umad
