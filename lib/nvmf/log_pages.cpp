#include <algorithm>

#include "lib/nvmf/commands.hpp"

namespace nvmf {
namespace {

using Page = std::vector<std::byte>;

template <class T>
void append(Page& page, const T& part) {
  const auto bytes = std::as_bytes(std::span(&part, 1));
  page.insert(page.end(), bytes.begin(), bytes.end());
}

template <class T>
Page page_of(const T& whole) {
  Page page;
  append(page, whole);
  return page;
}

// The address that the host has called, and one on each other device: of the same family if there
// is one. A link-local address is of no use without the host's own name for the link.
std::vector<const PortAddress*> addresses_for(const Controller& controller,
                                              const Subsystems& subsystems) {
  const PortAddress& called = controller.port;
  std::vector<const PortAddress*> chosen{&called};
  for (const bool needs_same_family : {true, false}) {
    for (const PortAddress& address : subsystems.addresses()) {
      if (!address.is_link_local && (address.family == called.family || !needs_same_family) &&
          std::ranges::count(chosen, address.port_id, &PortAddress::port_id) == 0) {
        chosen.push_back(&address);
      }
    }
  }
  std::ranges::sort(chosen, {}, &PortAddress::port_id);
  return chosen;
}

nvmf_disc_log_entry discovery_entry(const Subsystem& subsystem, const PortAddress& port) {
  nvmf_disc_log_entry entry{.trtype = NVMF_TRTYPE_RDMA,
                            .adrfam = static_cast<uint8_t>(port.family),
                            .subtype = NVME_NQN_NVME,
                            .treq = NVMF_TREQ_NOT_REQUIRED,
                            .portid = port.port_id,
                            .cntlid = any_controller,
                            .asqsz = admin_queue_depth};
  set_text(entry.trsvcid, std::to_string(port.port), ' ');
  set_text(entry.traddr, port.address, ' ');
  set_text(entry.subnqn, subsystem.nqn);
  entry.tsas.rdma = {NVMF_RDMA_QPTYPE_CONNECTED, static_cast<uint8_t>(port.provider),
                     NVMF_RDMA_CMS_RDMA_CM};
  return entry;
}

Page discovery_page(Controller& controller, const Subsystems& subsystems, bool retain_event) {
  Page page(sizeof(nvmf_discovery_log));
  nvmf_discovery_log header{.genctr = subsystems.discovery_generation()};
  const std::vector<const PortAddress*> addresses = addresses_for(controller, subsystems);
  for (const auto& subsystem : subsystems.all()) {
    if (subsystem->is_discovery() || !subsystem->allows(controller.host_nqn)) {
      continue;
    }
    for (const PortAddress* address : addresses) {
      append(page, discovery_entry(*subsystem, *address));
      ++header.numrec;
    }
  }
  std::memcpy(page.data(), &header, sizeof header);
  if (!retain_event) {
    controller.has_discovery_changed = controller.change_reported = false;
  }
  return page;
}

Page health_page(const Subsystem& subsystem) {
  constexpr uint64_t data_unit = 512'000;
  const Usage usage = subsystem.usage();
  nvme_smart_log log{.avail_spare = 100};
  const auto set = [](uint8_t(&field)[16], uint64_t value) {
    std::memcpy(field, &value, sizeof value);
  };
  set(log.data_units_read, (usage.read_bytes + data_unit - 1) / data_unit);
  set(log.data_units_written, (usage.written_bytes + data_unit - 1) / data_unit);
  set(log.host_reads, usage.reads);
  set(log.host_writes, usage.writes);
  set(log.media_errors, usage.media_errors);
  set(log.num_err_log_entries, subsystem.errors);
  if (std::ranges::any_of(*subsystem.namespaces,
                          [](const auto& space) { return space->has_lost_data.load(); })) {
    log.critical_warning = NVME_SMART_CRIT_DEGRADED;
  }
  return page_of(log);
}

Page firmware_page() {
  nvme_firmware_slot slots{.afi = 1};
  set_text(slots.frs[0], firmware_revision, ' ');
  return page_of(slots);
}

Page changed_namespaces_page(Controller& controller, bool retain_event) {
  nvme_ns_list list{};
  for (uint32_t nsid = 1, count = 0; nsid <= max_nsid; ++nsid) {
    if (controller.changed_namespaces[nsid]) {
      list.ns[count++] = nsid;
    }
  }
  Page page = page_of(list);  // first, so that a full heap does not lose the changes
  if (!retain_event) {
    controller.changed_namespaces.reset();
    controller.change_reported = false;
  }
  return page;
}

Page effects_page() {
  nvme_cmd_effects_log log{};
  for (const auto opcode :
       {nvme_admin_get_log_page, nvme_admin_identify, nvme_admin_abort_cmd, nvme_admin_set_features,
        nvme_admin_get_features, nvme_admin_async_event, nvme_admin_keep_alive}) {
    log.acs[opcode] = NVME_CMD_EFFECTS_CSUPP;
  }
  log.iocs[nvme_cmd_read] = log.iocs[nvme_cmd_flush] = NVME_CMD_EFFECTS_CSUPP;
  for (const auto opcode : {nvme_cmd_write, nvme_cmd_write_zeroes, nvme_cmd_dsm}) {
    log.iocs[opcode] = NVME_CMD_EFFECTS_CSUPP | NVME_CMD_EFFECTS_LBCC;
  }
  return page_of(log);
}

// Empty if there is no such page.
Page subsystem_page(Controller& controller, uint8_t id, bool retain_event) {
  switch (id) {
    case NVME_LOG_LID_ERROR:
      return page_of(controller.errors);
    case NVME_LOG_LID_SMART:
      return health_page(controller.subsystem);
    case NVME_LOG_LID_FW_SLOT:
      return firmware_page();
    case NVME_LOG_LID_CHANGED_NS:
      return changed_namespaces_page(controller, retain_event);
    case NVME_LOG_LID_CMD_EFFECTS:
      return effects_page();
    default:
      return {};
  }
}

}  // namespace

Status get_log_page(Controller& controller, Subsystems& subsystems, Request& request) {
  const Command& command = request.command;
  const uint64_t offset = uint64_t{command.cdw13} << 32 | command.cdw12;
  const uint8_t id = command.cdw10;
  const bool retain_event = (command.cdw10 >> 15 & 1) != 0;
  Page page;
  if (!controller.subsystem.is_discovery()) {
    page = subsystem_page(controller, id, retain_event);
  } else if (id == NVME_LOG_LID_DISCOVER) {
    page = discovery_page(controller, subsystems, retain_event);
  }
  if (page.empty()) {
    return specific_error(NVME_SC_INVALID_LOG_PAGE);
  }
  if (offset % sizeof(uint32_t) != 0 || offset > page.size()) {
    return invalid_field;
  }
  std::memcpy(request.data, page.data() + offset,
              std::min<uint64_t>(request.length, page.size() - offset));
  return success;
}

}  // namespace nvmf
