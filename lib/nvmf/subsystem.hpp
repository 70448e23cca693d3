// What the queues of all threads share: subsystems and their controllers.
#pragma once

#include <fmt/core.h>

#include <bitset>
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

// What to do about a host that may not connect.
constexpr std::string_view host_remedy =
    "set allow_host = NQN or allow_any_host = yes (--allow-host NQN or --allow-any-host)";

inline std::string_view name_for_log(std::string_view host_nqn) {
  return host_nqn.empty() ? "a host with no NQN" : host_nqn;
}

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
  bool has_chosen_events = false;
  std::deque<uint16_t> event_requests;
  std::bitset<max_nsid + 1> changed_namespaces;
  bool change_reported = false;  // and not yet read from the log

  std::array<nvme_error_log_page, error_log_entries> errors{};  // the newest first

  // How far the host has come in checking a namespace's identity. See Queue::host_check().
  struct Scan {
    std::optional<Time> identified;
    std::optional<Time> first_command;
    bool is_confirmed = false;
  };
  std::vector<Scan> scans;  // in the order of the subsystem's namespaces

  bool is_enabled() const { return NVME_CC_EN(configuration) != 0; }
  void reset();
  // Ready follows Enable, but only once this host's old queues can start no more writes. Those
  // that a disk already has are ordered by its FileWorker.
  void update_ready();
};

struct Subsystem {
  std::string nqn;
  std::vector<std::string> allowed_hosts;
  bool allows_any_host = false;
  Namespaces namespaces;  // by number
  // Its share in BufferPools. Each namespace has the share at its position after this one.
  uint32_t first_share = 0;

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
  uint64_t ram_bytes() const { return ram_bytes_; }
  size_t most_namespaces() const { return most_namespaces_; }  // in any one subsystem

  template <class... Args>
  void log(fmt::format_string<Args...> format, Args&&... args) const {
    try {
      log_(fmt::format(format, std::forward<Args>(args)...));
    } catch (const std::bad_alloc&) {
      return;  // serving matters more than the line
    }
  }

  // The files' workers read the new sizes, and announce_resizes() tells the hosts. It takes the
  // lock, and says whether any worker has yet to answer.
  void start_resizes();
  bool announce_resizes();

  // Guards all that can change in subsystems and controllers, except the atomics.
  std::unique_lock<std::mutex> lock() const { return std::unique_lock(mutex_); }

 private:
  void announce_size(Subsystem& subsystem, Namespace& space);
  void add(const SubsystemConfig& config, std::set<Uuid>& uuids);

  mutable std::mutex mutex_;
  std::deque<Subsystem> all_;
  Log log_;
  uint64_t ram_bytes_ = 0;
  size_t most_namespaces_ = 0;
};

}  // namespace nvmf
