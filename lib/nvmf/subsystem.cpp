#include "lib/nvmf/subsystem.hpp"

#include <algorithm>

#include "lib/nvmf/file_worker.hpp"
#include "lib/nvmf/queue.hpp"

namespace nvmf {

uint32_t Controller::supported_event() const {
  return subsystem.is_discovery() ? NVME_CTRL_OAES_DL : NVME_CTRL_OAES_NA;
}

void Controller::reset() {
  ++epoch;
  write_cache = true;
  shut_down = false;
  io_queues = max_io_queues;
  event_mask = 0;
  has_chosen_events = false;
  event_requests.clear();
  changed_namespaces.reset();
  has_discovery_changed = change_reported = false;
  temperature_thresholds = default_temperature_thresholds;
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

Usage Subsystem::usage() const {
  Usage sum = of_past_queues;
  for (const Queue* queue : queues) {
    sum += queue->usage();
  }
  return sum;
}

Subsystems::Subsystems(const std::vector<SubsystemConfig>& configs, Log log,
                       Namespace::Purpose purpose, Equip equip)
    : log_(std::move(log)),
      purpose_(purpose),
      equip_(std::move(equip)),
      discovery_(make_subsystem(discovery_nqn)),
      all_{discovery_} {
  discovery_->allows_any_host = true;
  configure(configs);
}

Subsystem* Subsystems::find(std::string_view nqn) const {
  const auto found = std::ranges::find(all_, nqn, &Subsystem::nqn);
  return found != all_.end() ? found->get() : nullptr;
}

void Subsystems::add_addresses(const std::vector<PortAddress>& addresses) {
  const auto held = lock();
  addresses_.insert(addresses_.end(), addresses.begin(), addresses.end());
  announce_discovery_change();
}

void Subsystems::remove_addresses(uint16_t port_id) {
  const auto held = lock();
  std::erase_if(addresses_, [&](const PortAddress& address) { return address.port_id == port_id; });
  announce_discovery_change();
}

void Subsystems::announce_discovery_change() {
  ++discovery_generation_;
  for (const auto& [id, controller] : discovery_->controllers) {
    controller->has_discovery_changed = true;
  }
}

void Subsystems::start_resizes() {
  const auto held = lock();
  for (const auto& subsystem : all_) {
    for (const auto& space : *subsystem->namespaces) {
      if (!space->is_ram()) {
        space->worker().start_resize();
      }
    }
  }
}

bool Subsystems::announce_resizes() {
  const auto held = lock();
  bool is_pending = false;
  for (const auto& subsystem : all_) {
    for (const auto& space : *subsystem->namespaces) {
      if (!space->is_ram() && space->worker().is_resizing()) {
        is_pending = true;
      } else if (space->blocks() != space->announced_blocks) {
        announce_size(*subsystem, *space);
      }
    }
  }
  return is_pending;
}

void Subsystems::announce_size(Subsystem& subsystem, Namespace& space) {
  space.announced_blocks = space.blocks();
  log_.write("{} namespace {} now has {} blocks", subsystem.nqn, space.nsid(),
             space.announced_blocks);
  for (const auto& [id, controller] : subsystem.controllers) {
    controller->changed_namespaces.set(space.nsid());
  }
}

}  // namespace nvmf
