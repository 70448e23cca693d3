// A device's Ethernet port as an IP host. Everything here needs the management lock.
#pragma once

#include "lib/net/host.hpp"
#include "lib/rdmadev/device.hpp"

namespace rdmadev::net {

class Net final : public Task {
 public:
  Net(FrameQueue& frames, Interface interface);
  ~Net() override;

  // Checks that dgid has a route from sgid_index, which it picks if that is RDMADEV_NET_ANY_GID.
  Result<> route(rdmadev_path& path) const;
  // Fills in dmac, from dgid and a valid sgid_index. While it is pending, ask again at each step.
  Resolution resolve(rdmadev_path& path, Time now);
  // The GID that has this address.
  std::optional<uint8_t> index_of(const wire::Gid& address) const {
    return host_.interface().index_of(address);
  }

  // These two wait for the firmware. Adding gives the GID's index.
  Result<uint32_t> add_address(const Address& address);
  Result<> remove_address(const Gid& ip);

  Host& host() { return host_; }

  bool step(Time now) override;

 private:
  Result<uint32_t> choose_index(const Gid& ip) const;

  FrameQueue& frames_;
  Host host_;
  uint32_t activations_seen_ = frames_.device.activations();
  ShownCounters counters_{static_cast<rdmadev_device&>(frames_.device), host_.counters()};
};

// The device's task, started if need be. The port must be Ethernet.
Result<Net*> start(Device& device);

}  // namespace rdmadev::net
