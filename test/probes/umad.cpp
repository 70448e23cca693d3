// Probes of libibumad.
#include <infiniband/umad.h>

#include "test/probes/probe.hpp"

namespace probe {

PROBE(umad, idle_port) {
  needs(is_infiniband(), "InfiniBand");
  const int port = umad_open_port(device_name().c_str(), 1);
  must(port < 0 ? -port : 0);
  answer("poll", poll_events(umad_get_fd(port)));
  answer("umad_poll", umad_poll(port, 0));
  answer("close", umad_close_port(port));
}

}  // namespace probe
