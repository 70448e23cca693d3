#include "apps/nvmf/telemetry.hpp"

#include <rte_telemetry.h>
#include <rte_version.h>
#include <uuid/uuid.h>

#include <charconv>

#include "lib/nvmf/failure.hpp"
#include "lib/nvmf/queue.hpp"
#include "lib/nvmf/shares.hpp"

namespace nvmf {
namespace {

// Telemetry's threads outlive the target.
std::mutex published_mutex;
Subsystems* published = nullptr;

void add_number(rte_tel_data* data, const std::string& name, uint64_t value) {
#if RTE_VERSION < RTE_VERSION_NUM(23, 3, 0, 0)
  rte_tel_data_add_dict_u64(data, name.c_str(), value);
#else
  rte_tel_data_add_dict_uint(data, name.c_str(), value);
#endif
}

// Telemetry's strings are shorter than an NQN or a path can be, so NAME_2 and so on have the rest.
void add_text(rte_tel_data* data, const std::string& name, std::string_view text) {
  constexpr size_t most = RTE_TEL_MAX_STRING_LEN - 1;
  for (size_t part = 0; part == 0 || part * most < text.size(); ++part) {
    const std::string key = part == 0 ? name : fmt::format("{}_{}", name, part + 1);
    rte_tel_data_add_dict_string(data, key.c_str(),
                                 std::string(text.substr(part * most, most)).c_str());
  }
}

template <class Item>
using BySerial = std::map<uint64_t, std::pair<const Subsystem*, const Item*>>;

BySerial<Controller> all_controllers(const Subsystems& subsystems) {
  BySerial<Controller> all;
  for (const auto& subsystem : subsystems.all()) {
    for (const auto& [id, controller] : subsystem->controllers) {
      all[controller->serial] = {subsystem.get(), controller.get()};
    }
  }
  return all;
}

BySerial<Namespace> all_namespaces(const Subsystems& subsystems) {
  BySerial<Namespace> all;
  for (const auto& subsystem : subsystems.all()) {
    for (const auto& space : *subsystem->namespaces) {
      all[space->serial] = {subsystem.get(), space.get()};
    }
  }
  return all;
}

void add_facts(rte_tel_data* data, const Controller& controller) {
  add_number(data, "controller_id", controller.id);
  add_text(data, "host", controller.host_nqn);
  add_text(data, "host_address", controller.peer);
  add_text(data, "address", controller.port.address);
  add_number(data, "device", controller.port.port_id);
  add_number(data, "keep_alive_ms", controller.keep_alive_ms);
  const auto queues =
      std::ranges::count(controller.subsystem.queues, &controller, &Queue::controller);
  add_number(data, "io_queues", queues - 1);
}

void add_commands(rte_tel_data* data, const std::string& kind, const CommandStatistics& counts) {
  add_number(data, kind + "_commands", counts.commands);
  add_number(data, kind + "_errors", counts.errors);
  add_number(data, kind + "_total_ns", counts.total_ns);
  add_number(data, kind + "_p50_ns", counts.percentile_ns(0.5));
  add_number(data, kind + "_p99_ns", counts.percentile_ns(0.99));
}

void add_facts(rte_tel_data* data, const Namespace& space) {
  char uuid[UUID_STR_LEN];
  uuid_unparse_lower(space.uuid().data(), uuid);
  add_number(data, "nsid", space.nsid());
  add_text(data, "file", space.file().native());
  add_text(data, "uuid", uuid);
  add_number(data, "size_bytes", space.blocks() << space.block_shift());
  const NamespaceStatistics statistics = Shares::of(space).statistics();
  add_commands(data, "read", statistics.reads);
  add_number(data, "read_bytes", statistics.reads.bytes);
  add_commands(data, "write", statistics.writes);
  add_number(data, "write_bytes", statistics.writes.bytes);
  add_commands(data, "other", statistics.others);
}

// An answer has room for only so many numbers, so a list starts after the one that is given.
template <auto all_items>
void list_items(const Subsystems& subsystems, uint64_t after, rte_tel_data* data) {
  rte_tel_data_start_array(data, RTE_TEL_INT_VAL);
  for (const auto& [serial, item] : all_items(subsystems)) {
    if (serial > after) {
      rte_tel_data_add_array_int(data, static_cast<int>(serial));
    }
  }
}

template <auto all_items>
void show_item(const Subsystems& subsystems, uint64_t serial, rte_tel_data* data) {
  const auto all = all_items(subsystems);
  const auto found = all.find(serial);
  if (found == all.end()) {
    fail("give a number from the list");
  }
  const auto [subsystem, item] = found->second;
  rte_tel_data_start_dict(data);
  add_text(data, "subsystem", subsystem->nqn);
  add_facts(data, *item);
}

// Telemetry shows a failed command as null, so the cause goes out as data.
template <auto answer>
int take_command(const char* /*command*/, const char* parameters, rte_tel_data* data) {
  try {
    const std::string_view text = parameters != nullptr ? parameters : "";
    uint64_t number = 0;
    if (std::from_chars(text.begin(), text.end(), number).ptr != text.end()) {
      fail("the parameter is not a number");
    }
    const std::lock_guard held{published_mutex};
    if (published == nullptr) {
      fail("the target has stopped");
    }
    const auto lock = published->lock();
    answer(*published, number, data);
  } catch (const std::exception& error) {
    rte_tel_data_start_dict(data);
    rte_tel_data_add_dict_string(data, "error", error.what());
  }
  return 0;
}

}  // namespace

Telemetry::Telemetry(Subsystems& subsystems) {
  {
    const std::lock_guard held{published_mutex};
    published = &subsystems;
  }
  rte_telemetry_register_cmd("/nvmf/controller_list", take_command<list_items<all_controllers>>,
                             "Returns up to 512 controllers. Parameters: optional int after");
  rte_telemetry_register_cmd("/nvmf/controller", take_command<show_item<all_controllers>>,
                             "Returns a controller's host and queues. Parameters: int controller");
  rte_telemetry_register_cmd("/nvmf/namespace_list", take_command<list_items<all_namespaces>>,
                             "Returns up to 512 namespaces. Parameters: optional int after");
  rte_telemetry_register_cmd("/nvmf/namespace", take_command<show_item<all_namespaces>>,
                             "Returns a namespace's counts and latency. Parameters: int namespace");
}

Telemetry::~Telemetry() {
  const std::lock_guard held{published_mutex};
  published = nullptr;
}

}  // namespace nvmf
