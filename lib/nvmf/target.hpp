// An NVMe over Fabrics target on one or more devices. The application lends it threads.
#pragma once

#include "lib/nvmf/port.hpp"

namespace nvmf {

struct TargetConfig {
  std::vector<SubsystemConfig> subsystems;
  uint16_t port = NVME_RDMA_IP_PORT;
  unsigned threads = 1;
  Log log = [](const std::string&) {};     // any of the threads may call it
  std::optional<uint8_t> type_of_service;  // by default, each host's own
};

// It serves the same subsystems on every address of its devices. It has event channels of its own,
// so the application may use the devices too.
class Target {
 public:
  // Opens the namespaces, or throws.
  Target(std::span<rdmadev_device* const> devices, TargetConfig config);
  Target(rdmadev_device* device, TargetConfig config) : Target({&device, 1}, std::move(config)) {}

  // Each thread calls this in a loop, with a number of its own from 0. It never waits for a peer.
  // Thread 0 also makes the connections and serves the admin queues.
  Activity poll(unsigned thread, Time now);

  // As Subsystems::configure(). It waits for disks and firmware, so it belongs on a thread that
  // does not poll. That thread also calls Subsystems::close_removed() now and then.
  std::vector<std::string> reconfigure(const std::vector<SubsystemConfig>& configs);

  // Only thread 0 calls the rest.
  void resize_namespaces();
  // Closes all connections. The threads poll on until has_stopped(), which also becomes true once
  // every device has failed.
  void stop();
  bool has_stopped() const;
  // Then this empties the write caches. It throws if that fails, or if a device has failed.
  void finish();

  Subsystems& subsystems() { return subsystems_; }
  Port& port(size_t index) { return *ports_[index]; }
  rdmadev_pd* pd() const { return pds_[0].get(); }

 private:
  std::string name_of_buffers() const;
  size_t eal_bytes() const;
  void check_memory(const std::vector<SubsystemConfig>& configs) const;
  std::unique_ptr<TransportState> make_shares(const Namespace* space) const;

  unsigned threads_;
  bool has_ports_ = false;  // the first subsystems are made before them
  // Declared so that each goes before what it uses.
  std::vector<rdmadev::Pd> pds_;
  Subsystems subsystems_;
  std::vector<std::unique_ptr<Port>> ports_;

  Time next_control_;
  bool is_resizing_ = false;
};

}  // namespace nvmf
