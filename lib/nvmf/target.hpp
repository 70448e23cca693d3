// An NVMe over Fabrics target on one device. The application lends it threads.
#pragma once

#include "lib/nvmf/poller.hpp"

namespace nvmf {

struct TargetConfig {
  std::vector<SubsystemConfig> subsystems;
  uint16_t port = NVME_RDMA_IP_PORT;
  unsigned threads = 1;
  Log log = [](const std::string&) {};  // any of the threads may call it
};

// It listens on all of the device's addresses, and takes the device's events.
class Target {
 public:
  // Opens the namespaces, or throws.
  Target(rdmadev_device* device, TargetConfig config);

  // Each thread calls this in a loop, with a number of its own from 0. It never waits for a peer.
  // Thread 0 also makes the connections and serves the admin queues.
  Activity poll(unsigned thread, Time now);

  // Only thread 0 calls the rest.
  void resize_namespaces();
  // Closes all connections. The threads poll on until has_stopped().
  void stop();
  bool has_stopped() const;
  // Then this empties the write caches. It throws if that fails, or if the device has failed.
  void finish();

  Subsystems& subsystems() { return subsystems_; }
  rdmadev_pd* pd() const { return pd_.get(); }

 private:
  void make_pollers(unsigned threads);
  bool has_room_for_orders() const;
  void take_device_events();
  bool take_cm_events();
  void take_request(const rdmadev_cm_event& event);
  void order_all(Order::Kind kind);
  void order(void* context, Order::Kind kind);

  rdmadev_device* device_;
  Subsystems subsystems_;
  rdmadev::Pd pd_;
  rdmadev::CmChannel channel_;
  rdmadev::CmId listener_;
  // The first has the admin queues to itself, so that no load can hold up a Keep Alive.
  std::vector<std::unique_ptr<Poller>> pollers_;

  rdmadev_info info_{.size = sizeof info_};
  bool is_infiniband_;
  uintptr_t requests_ = 0;
  Time next_control_;
  bool is_resizing_ = false;
  std::optional<unsigned> fatal_event_;
};

}  // namespace nvmf
