// Raw Ethernet beside RoCE, for ARP, neighbour discovery and ping.
#pragma once

#include <span>

#include "lib/rdmadev/objects.hpp"

namespace rdmadev {

using MacAddress = std::array<uint8_t, 6>;

// It receives ARP, ICMP and ICMPv6 that is sent to the port's MAC, to all, or to one of the groups
// given at its creation. It may receive more, but must take no RoCE packet from the QPs. A frame
// may be as long as the MTU allows. It has no FCS, and its VLAN tag stays in place both ways.
//
// One thread at a time uses it, without the device's lock. After a device failure it is not used.
struct FrameQueue : Object {
  using Object::Object;
  Result<> destroy() override = 0;  // there is no asynchronous form

  // Copies the frame, of at least 60 bytes. False if the queue is full. One that is too long for
  // the port is lost.
  virtual bool send(std::span<const uint8_t> frame) = 0;
  // The next frame, which is valid until the next call. Empty if none waits.
  virtual std::span<const uint8_t> receive() = 0;
  // Receives these groups from now on. It needs the device's lock.
  virtual Result<> set_groups(std::span<const MacAddress> groups) = 0;
};

}  // namespace rdmadev
