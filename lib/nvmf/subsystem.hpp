// What the queues of all threads share: subsystems and their controllers.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>

#include "lib/nvmf/counters.hpp"
#include "lib/nvmf/namespace.hpp"
#include "lib/nvmf/protocol.hpp"

namespace nvmf {

class Queue;
struct Subsystem;

// One host's association with a subsystem. It lasts as long as its admin queue.
struct Controller {
  static constexpr size_t max_event_requests = 4;
  static constexpr size_t error_log_entries = 16;

  Subsystem& subsystem;
  uint16_t id;
  std::string host_nqn;
  Uuid host_id;

  // A reset or the controller's end raises it, which ends the I/O queues that were connected.
  std::atomic<uint32_t> epoch = 0;
  std::atomic<bool> write_cache = true;

  uint32_t configuration = 0;  // CC
  bool ready = false;
  bool shut_down = false;
  uint16_t io_queues = max_io_queues;
  uint32_t connect_keep_alive_ms = 0;
  uint32_t keep_alive_ms = 0;
  Time last_keep_alive;

  uint32_t event_mask = 0;
  std::deque<uint16_t> event_requests;
  std::set<uint32_t> changed_namespaces;
  bool change_reported = false;  // and not yet read from the log

  std::deque<nvme_error_log_page> errors;  // the newest first

  bool is_enabled() const { return NVME_CC_EN(configuration) != 0; }
  void reset();
  // Ready follows Enable, but only once no write from this host's past can still land.
  void update_ready();
};

struct Subsystem {
  std::string nqn;
  std::vector<std::string> allowed_hosts;
  Namespaces namespaces;  // by number

  std::map<uint16_t, std::shared_ptr<Controller>> controllers;
  uint16_t last_controller_id = 0;
  std::set<const Queue*> queues;
  Usage of_past_queues{};
  uint64_t errors = 0;

  bool is_discovery() const { return nqn == discovery_nqn; }
  bool allows(std::string_view host_nqn) const;
  bool has_files() const;
  Namespace* find(uint32_t nsid) const;
  Usage usage() const;
};

struct PortAddress {
  nvmf_addr_family family;
  nvmf_rdma_prtype provider;
  std::string address;
  uint16_t port;
};

using Log = std::function<void(const std::string&)>;

class Subsystems {
 public:
  Subsystems(const std::vector<SubsystemConfig>& configs, Log log);

  Subsystem* find(std::string_view nqn);
  std::deque<Subsystem>& all() { return all_; }  // discovery is the first
  bool has_files() const;
  void log(const std::string& line) const { log_(line); }

  void resize_namespaces();  // takes the lock

  // Guards all that can change in subsystems and controllers, except the atomics.
  std::unique_lock<std::mutex> lock() const { return std::unique_lock(mutex_); }

 private:
  void add(const SubsystemConfig& config, std::set<Uuid>& uuids);

  mutable std::mutex mutex_;
  std::deque<Subsystem> all_;
  Log log_;
};

}  // namespace nvmf
