// A device's connection manager: its ids and channels, and the protocol's link to the port.
// Everything here needs the management lock.
#pragma once

#include <rdmadev_net.h>

#include "lib/base/reserve.hpp"
#include "lib/cm/id.hpp"
#include "lib/net/net.hpp"

namespace rdmadev::cm {

class Manager final : public Task, private Surroundings {
 public:
  // Requests that wait for their sender's MAC. Further ones are dropped.
  static constexpr size_t max_deferred = 1024;

  // The device's manager, which the first call makes.
  static Result<Manager*> start(rdmadev_device& device);

  Manager(rdmadev_device& device, mad::Manager& mads, net::Net* net);
  ~Manager() override;

  bool step(Time now) override;

  rdmadev_cm_channel& create_channel();
  Result<> destroy(rdmadev_cm_channel& channel);
  rdmadev_cm_id& create_id(Channel& channel, uint32_t port_space, void* context);
  void destroy(rdmadev_cm_id& id, Time now);
  // Waits until its messages have left the port. False if the link stops taking them.
  bool flush();
  // Has each step move the channel's overflow into its ring.
  void watch_overflow(Channel& channel) {
    channels_.splice(channels_.begin(), channels_, channel.place);
  }
  // Calls go_on_resolving() at its steps.
  void watch_resolution(rdmadev_cm_id& id) { resolving_.insert(&id); }
  // Calls go_on_moving_qp() at its steps.
  void watch_qp(rdmadev_cm_id& id) { moving_qps_.push_back(id); }

  // On InfiniBand: asks the firmware what the subnet manager has given the port.
  Result<> read_subnet();
  // These ask it only if the port has changed since.
  Result<wire::Gid> address(uint8_t index);
  Result<std::optional<uint8_t>> index_of(const wire::Gid& ip);
  Result<uint16_t> lid();
  Result<uint16_t> pkey_index_of(uint16_t pkey);

  rdmadev_device& device() const { return device_; }
  mad::Manager& mads() const { return mads_; }
  // Null on InfiniBand.
  net::Net* net() const { return net_; }
  Protocol& protocol() { return protocol_; }
  Ports& ports() { return ports_; }

 private:
  struct Received {
    MadBytes mad;
    rdmadev_mad_address source;
  };

  struct Subnet {
    uint32_t changes;  // MadPort::changes, from before the rest was read
    wire::Gid gid;
    uint16_t lid;
    std::vector<uint16_t> pkeys;
  };

  Result<const Subnet*> subnet();

  void send(const MadBytes& mad, const rdmadev_mad_address& to) override { mads_.post(mad, to); }
  uint32_t random() override { return arc4random(); }
  Admission admit(Connection& request, Bytes private_data) override;

  void receive(Received received, Time now);
  void look_at_resolutions(Time now);
  bool look_at_qps(Time now);
  bool flush_channels();

  rdmadev_device& device_;
  mad::Manager& mads_;
  net::Net* net_;
  Subnet subnet_{};
  Protocol protocol_;
  net::ShownCounters counters_{device_, protocol_.counters()};
  Ports ports_{arc4random()};
  std::list<rdmadev_cm_channel> channels_;  // those that overflow come first
  std::unordered_map<rdmadev_cm_id*, std::unique_ptr<rdmadev_cm_id>> ids_;
  IntrusiveList<rdmadev_cm_id> moving_qps_;
  std::set<rdmadev_cm_id*> resolving_;
  rdmadev_cm_id* last_looked_at_ = nullptr;
  reserve::Deque<Received> deferred_;
  std::unique_ptr<mad::Subscription> subscription_;
};

}  // namespace rdmadev::cm
