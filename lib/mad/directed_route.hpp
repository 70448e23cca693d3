// Directed-route SMPs at a channel adapter, which starts and ends routes but forwards nothing. The
// rules are C14-9 and C14-13 of the InfiniBand specification, as in Linux's core/smi.c.
#pragma once

#include "lib/mad/message.hpp"

namespace rdmadev::mad {

enum class Hop : uint8_t { link, local, invalid };

// Each moves the SMP's hop pointer.
Hop leave_port(MadBytes& smp, uint32_t own_port);
// False if the route does not end here.
bool reach_port(MadBytes& smp, uint32_t own_port);

// Where an SMP that never left the port appears to come from.
rdmadev_mad_address local_source(const MadBytes& smp);

}  // namespace rdmadev::mad
