// The tests. A new one is a pair of Sides and a row in catalog.cpp.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "apps/perf/adapter.hpp"
#include "apps/traffic/bandwidth.hpp"

namespace perf {

using MakeTestSide = std::unique_ptr<Side>(const TestSetting&);

struct Test {
  enum Trait : uint16_t {
    latency = 1 << 0,    // one message at a time
    ping_pong = 1 << 1,  // each is answered by its like, so times are halved
    sends = 1 << 2,      // takes --ud and --srq
    bare_wire = 1 << 3,
    fixed_size = 1 << 4,
    needs_payload = 1 << 5,
    connects = 1 << 6,  // each iteration makes a connection
    managed = 1 << 7,   // runs on the MAD agent, of which a device has one
    one_verb = 1 << 8,  // a message is one SEND, WRITE, READ or atomic, so XRC can carry it
    inlines = 1 << 9,   // its requests can hold their payload
    bursts = 1 << 10,   // takes --post-list
  };

  std::string_view name;
  std::string_view summary;
  uint32_t default_size;
  unsigned traits;
  std::function<MakeTestSide> make_side;

  bool has(Trait trait) const { return (traits & trait) != 0; }
  unsigned messages_per_iteration() const { return has(ping_pong) ? 2 : 1; }
};

std::span<const Test> catalog();

MakeSide send_latency, write_latency, read_latency, atomic_latency, tag_latency, bind_bandwidth;
MakeTestSide wire_latency, wire_bandwidth, connection_rate;

}  // namespace perf
