// One device of a target: its listener, its pollers, and the events that concern them.
#pragma once

#include "lib/nvmf/poller.hpp"

namespace nvmf {

struct PortConfig {
  unsigned index;  // among the target's devices
  unsigned threads;
  uint16_t port;
  std::optional<uint8_t> type_of_service;
};

class Port {
 public:
  // The admin queues have a poller to themselves, so that no load can hold up a Keep Alive.
  static constexpr Poller::Sizes admin_sizes{256, {256, 8, 1}};
  static constexpr Poller::Sizes io_sizes{1024, {1024, 128, 16}};

  // It listens on all of the device's addresses.
  Port(rdmadev_device* device, rdmadev_pd* pd, Subsystems& subsystems, const PortConfig& config);

  Poller& io_poller(unsigned thread) { return *pollers_[thread + 1]; }
  bool has_failed() const { return has_failed_; }
  const char* name() const { return info_.name; }

  // Only thread 0 calls the rest. This takes the events, and serves the admin queues.
  Activity poll_control(Time now);
  void stop();
  bool has_stopped() const;

 private:
  bool has_room_for_orders() const;
  void take_device_events();
  void take_device_event(const rdmadev_event& event);
  bool take_cm_events();
  void take_request(const rdmadev_cm_event& event);
  void order_all(Order::Kind kind);
  void order(void* context, Order::Kind kind);

  Subsystems& subsystems_;
  uint16_t id_;
  bool is_infiniband_;
  rdmadev::EventChannel events_;
  rdmadev::CmChannel channel_;
  rdmadev::CmId listener_;
  std::vector<std::unique_ptr<Poller>> pollers_;  // that of the admin queues is the first

  rdmadev_info info_{.size = sizeof info_};
  uintptr_t requests_ = 0;
  std::atomic<bool> has_failed_ = false;
};

}  // namespace nvmf
