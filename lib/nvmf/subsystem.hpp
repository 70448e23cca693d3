// What the queues of all threads share: subsystems and their controllers.
#pragma once

#include <bitset>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>

#include "lib/nvmf/address.hpp"
#include "lib/nvmf/counters.hpp"
#include "lib/nvmf/event_log.hpp"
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
  // In kelvins, for too hot and too cold. There is no sensor, so neither is ever crossed.
  static constexpr std::array<uint16_t, 2> default_temperature_thresholds{343, 0};

  Subsystem& subsystem;
  uint16_t id;
  std::string host_nqn;
  Uuid host_id;
  std::string peer;  // the host's address
  PortAddress port;
  uint64_t serial;  // no other controller of this target ever has it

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
  std::array<uint16_t, 2> temperature_thresholds = default_temperature_thresholds;
  std::string_view expulsion;  // why it must end, once the configuration excludes its host

  uint32_t event_mask = 0;
  bool has_chosen_events = false;
  std::deque<uint16_t> event_requests;
  std::bitset<max_nsid + 1> changed_namespaces;
  bool has_discovery_changed = false;
  bool change_reported = false;  // and not yet read from the log

  std::array<nvme_error_log_page, error_log_entries> errors{};  // the newest first

  // How far the host has come in checking a namespace's identity. See Queue::host_check().
  struct Scan {
    std::optional<Time> identified;
    std::optional<Time> first_command;
    bool is_confirmed = false;
  };
  std::map<uint32_t, Scan> scans;  // by namespace number

  bool is_enabled() const { return NVME_CC_EN(configuration) != 0; }
  // The one kind of asynchronous event that it has, as a bit of the event mask.
  uint32_t supported_event() const;
  void reset();
  // Ready follows Enable, but only once this host's old queues can start no more writes. Those
  // that a disk already has are ordered by its FileWorker.
  void update_ready();
};

struct Subsystem : std::enable_shared_from_this<Subsystem> {
  std::string nqn;
  bool is_served = false;
  std::vector<std::string> allowed_hosts;
  bool allows_any_host = false;
  ControllerIds controller_ids;
  // A list is never changed, but replaced, which raises the generation.
  std::shared_ptr<const Namespaces> namespaces = std::make_shared<Namespaces>();
  std::atomic<uint32_t> generation = 1;
  std::unique_ptr<TransportState> transport;

  std::map<uint16_t, std::shared_ptr<Controller>> controllers;
  uint16_t last_controller_id = 0;
  std::set<const Queue*> queues;
  Usage of_past_queues{};
  uint64_t errors = 0;

  bool is_discovery() const { return nqn == discovery_nqn; }
  bool allows(std::string_view host_nqn) const;
  Namespace* find(uint32_t nsid) const { return find_namespace(*namespaces, nsid); }
  Usage usage() const;
};

// The bytes of all RAM namespaces. It throws if the machine has fewer.
uint64_t check_ram(const std::vector<SubsystemConfig>& configs);

class Subsystems {
 public:
  // Makes the transport's state for a new namespace, or with null for a new subsystem.
  using Equip = std::function<std::unique_ptr<TransportState>(const Namespace*)>;

  Subsystems(const std::vector<SubsystemConfig>& configs, Log log,
             Namespace::Purpose purpose = Namespace::Purpose::serve, Equip equip = {});

  // One thread at a time calls these two, which take the lock and may wait for disks.
  // This serves the configuration from now on, and describes what has changed. If it throws,
  // nothing has.
  std::vector<std::string> configure(const std::vector<SubsystemConfig>& configs);
  // Syncs and closes the removed namespaces that no queue uses. Says whether that was all of them.
  bool close_removed();
  bool has_removed_namespaces() const { return has_removed_namespaces_; }

  // Any other thread holds the lock for these.
  Subsystem* find(std::string_view nqn) const;
  const std::vector<std::shared_ptr<Subsystem>>& all() const { return all_; }  // discovery first
  const std::vector<PortAddress>& addresses() const { return addresses_; }
  uint64_t discovery_generation() const { return discovery_generation_; }
  uint64_t next_controller_serial() { return ++last_controller_serial_; }

  const Subsystem& discovery() const { return *discovery_; }
  EventLog& log() { return log_; }

  // The addresses that discovery lists. These take the lock.
  void add_addresses(const std::vector<PortAddress>& addresses);
  void remove_addresses(uint16_t port_id);

  // The files' workers read the new sizes, and announce_resizes() tells the hosts. It takes the
  // lock, and says whether any worker has yet to answer.
  void start_resizes();
  bool announce_resizes();

  // Guards all that can change in subsystems and controllers, except the atomics.
  std::unique_lock<std::mutex> lock() const { return std::unique_lock(mutex_); }

 private:
  void announce_size(Subsystem& subsystem, Namespace& space);
  void announce_discovery_change();

  // configure.cpp
  struct Plan;
  std::shared_ptr<Subsystem> make_subsystem(std::string_view nqn) const;
  std::vector<Plan> plan_what_stays(const std::vector<SubsystemConfig>& configs) const;
  void open_new_namespaces(std::vector<Plan>& plans);
  static void carry_out(Plan& plan);

  EventLog log_;
  Namespace::Purpose purpose_;
  Equip equip_;
  std::shared_ptr<Subsystem> discovery_;

  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Subsystem>> all_;
  std::vector<PortAddress> addresses_;
  uint64_t discovery_generation_ = 0;
  uint64_t last_controller_serial_ = 0;

  // Only the thread that configures uses these. It keeps the last reference to what was removed,
  // so that no lcore has to close a file or deregister memory.
  uint64_t last_serial_ = 0;
  Namespaces removed_namespaces_;
  std::vector<std::shared_ptr<Subsystem>> removed_subsystems_;
  std::atomic<bool> has_removed_namespaces_ = false;
};

}  // namespace nvmf
