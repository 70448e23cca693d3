// The table of tests.
#include "apps/perf/catalog.hpp"

namespace perf {

std::span<const Test> catalog() {
  constexpr unsigned echo = Test::latency | Test::ping_pong;
  constexpr unsigned carries = Test::one_verb | Test::inlines;
  static const Test tests[] = {
      {"send-lat", "SEND, there and back", 8, echo | carries | Test::sends, send_latency},
      {"write-lat", "RDMA WRITE, there and back", 8, echo | carries, write_latency},
      {"read-lat", "One RDMA READ at a time", 8, Test::latency | Test::one_verb, read_latency},
      {"atomic-lat", "One fetch-and-add at a time", 8,
       Test::latency | Test::one_verb | Test::fixed_size, atomic_latency},
      {"tag-lat", "A message that the device matches by tag, there and back", 8,
       echo | Test::inlines, tag_latency},
      {"send-bw", "A stream of SENDs", 65536, Test::bursts | carries | Test::sends, send_bandwidth},
      {"write-bw", "A stream of RDMA WRITEs", 65536, Test::bursts | carries, write_bandwidth},
      {"read-bw", "A stream of RDMA READs", 65536, Test::bursts | Test::one_verb, read_bandwidth},
      {"atomic-bw", "A stream of fetch-and-adds", 8,
       Test::bursts | Test::one_verb | Test::fixed_size, atomic_bandwidth},
      {"reg-bw", "Register, WRITE and invalidate, for each message", 4096,
       Test::bursts | Test::needs_payload, registration_bandwidth},
      {"bind-bw", "Bind a window, which the peer WRITEs through and invalidates", 4096,
       Test::bursts | Test::needs_payload, bind_bandwidth},
      {"connect-rate", "Make QPs, connect them and send one message, for each iteration", 64,
       Test::connects, connection_rate},
      {"rmpp-bw", "A stream of management messages, by RMPP", 1 << 20, Test::managed,
       rmpp_bandwidth},
      {"wire-lat", "The frames of write-lat on the bare port", 8, echo | Test::bare_wire,
       wire_latency},
      {"wire-bw", "The frames of write-bw on the bare port", 65536, Test::bare_wire,
       wire_bandwidth},
  };
  return tests;
}

}  // namespace perf
