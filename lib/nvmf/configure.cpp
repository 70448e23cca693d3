// Taking up a configuration, at the start or while hosts are served.
//
// All that can fail or wait happens first, on new objects that no queue can see. They then replace
// the old ones in one step under the lock. A queue goes on with its own reference to the old list
// of namespaces until it notices, so a removed namespace is closed only when nobody refers to it.
#include <algorithm>

#include "lib/nvmf/failure.hpp"
#include "lib/nvmf/subsystem.hpp"

namespace nvmf {

// What one subsystem will be.
struct Subsystems::Plan {
  std::shared_ptr<Subsystem> subsystem;  // the one that is served, or a new one
  SubsystemConfig config;
  std::shared_ptr<Namespaces> namespaces = std::make_shared<Namespaces>();
};

namespace {

// The mistakes that show without opening anything.
void check_names(const std::vector<SubsystemConfig>& configs) {
  std::set<std::string_view> nqns{discovery_nqn};
  std::map<FileId, bool> is_read_only;
  for (const SubsystemConfig& config : configs) {
    if (!nqns.insert(config.nqn).second) {
      fail("{} already names {}", config.nqn,
           config.nqn == discovery_nqn ? "the discovery service" : "another subsystem");
    }
    std::set<uint32_t> nsids;
    for (const NamespaceConfig& space : config.namespaces) {
      if (space.nsid > max_nsid || !nsids.insert(space.nsid).second) {
        fail("{}: namespace number {} is used twice, or is above {}", config.nqn, space.nsid,
             max_nsid);
      }
      if (const std::optional<FileId> file = file_id_of(space.file)) {
        const auto [earlier, is_first] = is_read_only.emplace(*file, space.read_only);
        if (!is_first && !(earlier->second && space.read_only)) {
          fail("{} is in two namespaces, which needs read_only = yes in both", space.file.native());
        }
      }
    }
  }
}

void insert_by_number(Namespaces& spaces, std::shared_ptr<Namespace> space) {
  const auto place = std::ranges::lower_bound(spaces, space->nsid(), {}, &Namespace::nsid);
  spaces.insert(place, std::move(space));
}

// The namespaces of one list whose numbers the other lacks.
Namespaces only_in(const Namespaces& these, const Namespaces& others) {
  Namespaces found;
  std::ranges::set_difference(these, others, std::back_inserter(found), {}, &Namespace::nsid,
                              &Namespace::nsid);
  return found;
}

void announce_namespaces(Subsystem& subsystem, const Namespaces& these, const Namespaces& others) {
  for (const auto& space : these) {
    if (find_namespace(others, space->nsid()) == nullptr) {
      for (const auto& [id, controller] : subsystem.controllers) {
        controller->changed_namespaces.set(space->nsid());
        controller->scans.erase(space->nsid());
      }
    }
  }
}

}  // namespace

uint64_t check_ram(const std::vector<SubsystemConfig>& configs) {
  uint64_t bytes = 0;
  for (const SubsystemConfig& config : configs) {
    for (const NamespaceConfig& space : config.namespaces) {
      bytes += std::min(space.ram_bytes, UINT64_MAX - bytes);
    }
  }
  require_memory(bytes, "the RAM namespaces");
  return bytes;
}

std::shared_ptr<Subsystem> Subsystems::make_subsystem(std::string_view nqn) const {
  auto subsystem = std::make_shared<Subsystem>();
  subsystem->nqn = nqn;
  subsystem->transport = equip_ ? equip_(nullptr) : nullptr;
  return subsystem;
}

// A host's commands name only a number, so another disk under that number would get those that are
// on their way. Hence a namespace cannot change while it is served.
std::vector<Subsystems::Plan> Subsystems::plan_what_stays(
    const std::vector<SubsystemConfig>& configs) const {
  std::map<std::string_view, std::shared_ptr<Subsystem>> served;
  for (const auto& subsystem : std::span(all_).subspan(1)) {
    served[subsystem->nqn] = subsystem;
  }
  std::vector<Plan> plans;
  for (const SubsystemConfig& config : configs) {
    auto old = served.extract(config.nqn);
    Plan& plan = plans.emplace_back(Plan{old ? old.mapped() : make_subsystem(config.nqn), config});
    for (const NamespaceConfig& wanted : config.namespaces) {
      Namespace* space = plan.subsystem->find(wanted.nsid);
      if (space == nullptr) {
        continue;
      }
      if (const std::string_view key = space->difference_from(wanted); !key.empty()) {
        fail(
            "{} is being served, so its {} cannot change: reload without it first. If removing "
            "another [namespace] has renumbered one, give that its old nsid",
            space->name(), key);
      }
      insert_by_number(*plan.namespaces, space->shared_from_this());
    }
  }
  // A subsystem that goes has a plan with no name, no host and no namespace.
  for (const auto& [nqn, subsystem] : served) {
    plans.push_back({subsystem});
  }
  return plans;
}

void Subsystems::open_new_namespaces(std::vector<Plan>& plans) {
  std::set<Uuid> uuids;
  for (const Plan& plan : plans) {
    for (const auto& space : *plan.namespaces) {
      uuids.insert(space->uuid());
    }
  }
  for (Plan& plan : plans) {
    for (const NamespaceConfig& wanted : plan.config.namespaces) {
      if (plan.subsystem->find(wanted.nsid) != nullptr) {
        continue;
      }
      auto space = std::make_shared<Namespace>(wanted, plan.config.nqn, purpose_);
      if (uuids.contains(space->uuid())) {
        space->distinguish_uuid();
      }
      if (!uuids.insert(space->uuid()).second) {
        fail("{}: namespace {} has the uuid of another", plan.config.nqn, wanted.nsid);
      }
      space->serial = ++last_serial_;
      space->transport = equip_ ? equip_(space.get()) : nullptr;
      insert_by_number(*plan.namespaces, std::move(space));
    }
  }
}

std::vector<std::string> Subsystems::configure(const std::vector<SubsystemConfig>& configs) {
  check_ram(configs);
  check_names(configs);
  std::vector<Plan> plans = plan_what_stays(configs);
  open_new_namespaces(plans);

  std::vector<std::string> changes;
  std::vector all{discovery_};
  Namespaces removed_namespaces = removed_namespaces_;
  std::vector removed_subsystems = removed_subsystems_;
  for (const Plan& plan : plans) {
    const Subsystem& subsystem = *plan.subsystem;
    const bool stays = !plan.config.nqn.empty();
    (stays ? all : removed_subsystems).push_back(plan.subsystem);
    if (!stays || !subsystem.is_served) {
      changes.push_back(fmt::format("{} {}", stays ? "added" : "removed", subsystem.nqn));
    } else if (subsystem.allowed_hosts != plan.config.allowed_hosts ||
               subsystem.allows_any_host != plan.config.allow_any_host) {
      changes.push_back(fmt::format("changed the hosts of {}", subsystem.nqn));
    }
    for (const auto& space : only_in(*subsystem.namespaces, *plan.namespaces)) {
      changes.push_back("removed " + space->name());
      removed_namespaces.push_back(space);
    }
    for (const auto& space : only_in(*plan.namespaces, *subsystem.namespaces)) {
      changes.push_back(fmt::format("added {}: {}", space->name(), space->description()));
    }
  }

  // Nothing below allocates.
  const auto held = lock();
  for (Plan& plan : plans) {
    carry_out(plan);
  }
  all_.swap(all);
  removed_subsystems_.swap(removed_subsystems);
  removed_namespaces_.swap(removed_namespaces);
  for (const auto& space : removed_namespaces_) {
    space->is_removed = true;
  }
  has_removed_namespaces_ = !removed_namespaces_.empty();
  if (!changes.empty()) {
    announce_discovery_change();
  }
  return changes;
}

void Subsystems::carry_out(Plan& plan) {
  Subsystem& subsystem = *plan.subsystem;
  subsystem.is_served = !plan.config.nqn.empty();
  subsystem.allowed_hosts.swap(plan.config.allowed_hosts);
  subsystem.allows_any_host = plan.config.allow_any_host;
  subsystem.controller_ids = plan.config.controller_ids;
  announce_namespaces(subsystem, *subsystem.namespaces, *plan.namespaces);
  announce_namespaces(subsystem, *plan.namespaces, *subsystem.namespaces);
  subsystem.namespaces = std::move(plan.namespaces);
  ++subsystem.generation;
  for (const auto& [id, controller] : subsystem.controllers) {
    if (!subsystem.allows(controller->host_nqn)) {
      controller->expulsion =
          subsystem.is_served ? "it is no longer an allowed host" : "its subsystem was removed";
      ++controller->epoch;  // its I/O queues start no more commands
    }
  }
}

bool Subsystems::close_removed() {
  std::erase_if(removed_namespaces_, [&](const std::shared_ptr<Namespace>& space) {
    if (space.use_count() != 1) {
      return false;
    }
    const std::string loss = space->sync();
    log_.write("{}", loss.empty() ? "closed " + space->name() : loss);
    return true;
  });
  std::erase_if(removed_subsystems_, [](const auto& removed) { return removed.use_count() == 1; });
  has_removed_namespaces_ = !removed_namespaces_.empty();
  return removed_namespaces_.empty();
}

}  // namespace nvmf
