// For the tests of congestion and floods: an Ethernet switch whose ports have a speed, a queue and
// ECN, which a fabric's do not.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "lib/emu/link/link.hpp"
#include "test/sim/virtual_world.hpp"

namespace rdmadev::sim {

class Switch {
 public:
  struct Settings {
    double bytes_per_second = 10e9;  // of each port's output
    // Marking begins at this wait in the queue, and is certain at four times as much.
    Duration mark_after = 1h;
    Duration drop_after = 1h;
  };

  explicit Switch(unsigned ports);

  // The keys that plug a device into a port.
  static std::string keys(unsigned port);

  void step();
  // As if a card had sent it.
  void inject(Bytes frame) { forward(std::move(frame), ports_.size()); }
  static void mark_congested(Bytes& frame);

  uint64_t overflows() const { return overflows_; }

  Settings settings;
  // Sees, and may change, each frame that comes in.
  std::function<void(unsigned port, Bytes& frame)> tap;

 private:
  struct Port {
    std::unique_ptr<emu::Link> link;
    std::multimap<Time, Bytes> output;
    Time busy_until;
  };

  void forward(Bytes frame, size_t from);
  void enqueue(Port& port, Bytes frame);

  std::vector<Port> ports_;
  uint64_t overflows_ = 0;
};

}  // namespace rdmadev::sim
