#include "lib/nvmf/subsystem.hpp"

#include <algorithm>

#include "lib/nvmf/failure.hpp"
#include "lib/nvmf/file_worker.hpp"
#include "lib/nvmf/queue.hpp"

namespace nvmf {

void Controller::reset() {
  ++epoch;
  write_cache = true;
  shut_down = false;
  io_queues = max_io_queues;
  event_mask = 0;
  has_chosen_events = false;
  event_requests.clear();
  changed_namespaces.reset();
  change_reported = false;
}

void Controller::update_ready() {
  if (std::ranges::none_of(subsystem.queues, [&](const Queue* queue) {
        return queue->is_stale() && queue->controller()->host_nqn == host_nqn;
      })) {
    ready = is_enabled();
  }
}

bool Subsystem::allows(std::string_view host_nqn) const {
  return allows_any_host || std::ranges::count(allowed_hosts, host_nqn) != 0;
}

bool Subsystem::has_files() const {
  return std::ranges::any_of(namespaces, [](const auto& space) { return !space->is_ram(); });
}

Namespace* Subsystem::find(uint32_t nsid) const {
  const auto found = std::ranges::lower_bound(namespaces, nsid, {}, &Namespace::nsid);
  return found != namespaces.end() && (*found)->nsid() == nsid ? found->get() : nullptr;
}

Usage Subsystem::usage() const {
  Usage sum = of_past_queues;
  for (const Queue* queue : queues) {
    sum += queue->usage();
  }
  return sum;
}

Subsystems::Subsystems(const std::vector<SubsystemConfig>& configs, Log log)
    : log_(std::move(log)) {
  for (const SubsystemConfig& config : configs) {
    for (const NamespaceConfig& space : config.namespaces) {
      ram_bytes_ += std::min(space.ram_bytes, UINT64_MAX - ram_bytes_);
    }
  }
  require_memory(ram_bytes_, "the RAM namespaces");

  Subsystem& discovery = all_.emplace_back();
  discovery.nqn = discovery_nqn;
  discovery.allows_any_host = true;
  std::set<Uuid> uuids;
  for (const SubsystemConfig& config : configs) {
    add(config, uuids);
  }
}

void Subsystems::add(const SubsystemConfig& config, std::set<Uuid>& uuids) {
  if (find(config.nqn) != nullptr) {
    fail("{} already names {}", config.nqn,
         config.nqn == discovery_nqn ? "the discovery service" : "another subsystem");
  }
  if (config.namespaces.empty()) {
    fail("{} has no namespace", config.nqn);
  }
  const uint32_t first_share = all_.back().first_share + 1 + all_.back().namespaces.size();
  Subsystem& subsystem = all_.emplace_back();
  subsystem.first_share = first_share;
  subsystem.allows_any_host = config.allow_any_host;
  subsystem.nqn = config.nqn;
  subsystem.allowed_hosts = config.allowed_hosts;
  for (const NamespaceConfig& wanted : config.namespaces) {
    if (wanted.nsid > max_nsid || subsystem.find(wanted.nsid) != nullptr) {
      fail("{}: namespace number {} is used twice, or is above {}", config.nqn, wanted.nsid,
           max_nsid);
    }
    auto space = std::make_unique<Namespace>(wanted, config.nqn);
    if (uuids.contains(space->uuid())) {
      space->distinguish_uuid();
    }
    if (!uuids.insert(space->uuid()).second) {
      fail("{}: namespace {} has the uuid of another", config.nqn, wanted.nsid);
    }
    Namespaces& spaces = subsystem.namespaces;
    spaces.insert(std::ranges::lower_bound(spaces, wanted.nsid, {}, &Namespace::nsid),
                  std::move(space));
  }
  for (uint32_t position = 0; const auto& space : subsystem.namespaces) {
    space->position = ++position;
  }
  most_namespaces_ = std::max(most_namespaces_, subsystem.namespaces.size());
}

Subsystem* Subsystems::find(std::string_view nqn) {
  const auto found = std::ranges::find(all_, nqn, &Subsystem::nqn);
  return found != all_.end() ? &*found : nullptr;
}

void Subsystems::start_resizes() {
  for (const Subsystem& subsystem : all_) {
    for (const auto& space : subsystem.namespaces) {
      if (!space->is_ram()) {
        space->worker().start_resize();
      }
    }
  }
}

bool Subsystems::announce_resizes() {
  bool is_pending = false;
  for (Subsystem& subsystem : all_) {
    for (const auto& space : subsystem.namespaces) {
      if (!space->is_ram() && space->worker().is_resizing()) {
        is_pending = true;
      } else if (space->blocks() != space->announced_blocks) {
        announce_size(subsystem, *space);
      }
    }
  }
  return is_pending;
}

void Subsystems::announce_size(Subsystem& subsystem, Namespace& space) {
  const auto held = lock();
  space.announced_blocks = space.blocks();
  log("{} namespace {} now has {} blocks", subsystem.nqn, space.nsid(), space.announced_blocks);
  for (const auto& [id, controller] : subsystem.controllers) {
    controller->changed_namespaces.set(space.nsid());
  }
}

}  // namespace nvmf
