#include "lib/nvmf/subsystem.hpp"

#include <algorithm>

#include "lib/nvmf/failure.hpp"
#include "lib/nvmf/queue.hpp"

namespace nvmf {

void Controller::reset() {
  ++epoch;
  write_cache = true;
  shut_down = false;
  io_queues = max_io_queues;
  event_mask = 0;
  event_requests.clear();
  changed_namespaces.clear();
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
  return allowed_hosts.empty() || std::ranges::count(allowed_hosts, host_nqn) != 0;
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
  all_.emplace_back().nqn = discovery_nqn;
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
  Subsystem& subsystem = all_.emplace_back();
  subsystem.nqn = config.nqn;
  subsystem.allowed_hosts = config.allowed_hosts;
  for (const NamespaceConfig& wanted : config.namespaces) {
    if (wanted.nsid > max_nsid || subsystem.find(wanted.nsid) != nullptr) {
      fail("{}: namespace number {} is used twice, or is above {}", config.nqn, wanted.nsid,
           max_nsid);
    }
    auto space = std::make_unique<Namespace>(wanted, config.nqn);
    if (!uuids.insert(space->uuid()).second) {
      fail("{}: namespace {} has the uuid of another", config.nqn, wanted.nsid);
    }
    Namespaces& spaces = subsystem.namespaces;
    spaces.insert(std::ranges::lower_bound(spaces, wanted.nsid, {}, &Namespace::nsid),
                  std::move(space));
  }
}

Subsystem* Subsystems::find(std::string_view nqn) {
  const auto found = std::ranges::find(all_, nqn, &Subsystem::nqn);
  return found != all_.end() ? &*found : nullptr;
}

bool Subsystems::has_files() const { return std::ranges::any_of(all_, &Subsystem::has_files); }

void Subsystems::resize_namespaces() {
  for (Subsystem& subsystem : all_) {
    for (const auto& space : subsystem.namespaces) {
      if (!space->resize()) {
        continue;
      }
      const auto held = lock();
      log(fmt::format("{} namespace {}: {}", subsystem.nqn, space->nsid(), space->description()));
      for (const auto& [id, controller] : subsystem.controllers) {
        controller->changed_namespaces.insert(space->nsid());
      }
    }
  }
}

}  // namespace nvmf
