#include <fmt/format.h>

#include "lib/nvmf/commands.hpp"

namespace nvmf {
namespace {

void describe_controller(const Controller& controller, nvme_id_ctrl& id) {
  constexpr uint32_t sgls_unaligned = 1;
  const Subsystem& subsystem = controller.subsystem;
  const Uuid serial = uuid_of(subsystem.nqn);
  set_text(id.sn, fmt::format("{:02x}", fmt::join(serial, "")), ' ');
  set_text(id.mn, "rdmadev", ' ');
  set_text(id.fr, firmware_revision, ' ');
  set_text(id.subnqn, subsystem.nqn);
  id.mdts = std::countr_zero(max_transfer / page_size);
  id.cntlid = controller.id;
  id.ver = nvme_version;
  id.ctratt = NVME_CTRL_CTRATT_128_ID;
  id.aerl = Controller::max_event_requests - 1;
  id.lpa = NVME_CTRL_LPA_EXTENDED;
  id.kas = 1;  // 100 ms
  id.maxcmd = max_queue_depth;
  id.sgls = sgls_unaligned | NVME_CTRL_SGLS_KEYED | NVME_CTRL_SGLS_OFFSET;
  id.oaes = controller.supported_event();
  if (subsystem.is_discovery()) {
    id.cntrltype = NVME_CTRL_CNTRLTYPE_DISCOVERY;
    return;
  }
  id.cntrltype = NVME_CTRL_CNTRLTYPE_IO;
  id.cmic = NVME_CTRL_CMIC_MULTI_PORT | NVME_CTRL_CMIC_MULTI_CTRL;
  id.wctemp = id.cctemp = Controller::default_temperature_thresholds[0];
  id.acl = 3;
  id.frmw = 3;  // one slot, read-only
  id.lpa |= NVME_CTRL_LPA_CMD_EFFECTS;
  id.elpe = Controller::error_log_entries - 1;
  id.sqes = 0x11 * std::countr_zero(sizeof(Command));
  id.cqes = 0x11 * std::countr_zero(sizeof(Completion));
  // Hosts read this page once, so it must also hold for the namespaces that a reload may add.
  id.nn = max_nsid;
  id.vwc = NVME_CTRL_VWC_FLUSH | NVME_CTRL_VWC_PRESENT;
  id.oncs = NVME_CTRL_ONCS_WRITE_ZEROES | NVME_CTRL_ONCS_SAVE_FEATURES;
  if (subsystem.namespaces->empty() ||
      std::ranges::any_of(*subsystem.namespaces, &Namespace::may_deallocate)) {
    id.oncs |= NVME_CTRL_ONCS_DSM;
  }
  id.ioccsz = (sizeof(Command) + max_in_capsule) / 16;
  id.iorcsz = sizeof(Completion) / 16;
  id.msdbd = 1;
}

void describe_namespace(const Namespace& space, nvme_id_ns& id) {
  id.nsze = id.ncap = id.nuse = space.blocks();
  id.nmic = NVME_NS_NMIC_SHARED;
  id.nsattr = space.read_only() ? NVME_NS_NSATTR_WRITE_PROTECTED : 0;
  // What a discarded block of a device reads as is up to that device.
  id.dlfeat = space.is_ram() ? NVME_NS_DLFEAT_RB_ALL_0S | NVME_NS_DLFEAT_WRITE_ZEROES : 0;
  id.lbaf[0].ds = space.block_shift();
}

void list_namespaces(const Subsystem& subsystem, uint32_t after, nvme_ns_list& list) {
  uint32_t* next = list.ns;
  for (const auto& space : *subsystem.namespaces) {
    if (space->nsid() > after) {
      *next++ = space->nsid();
    }
  }
}

}  // namespace

Status identify(Controller& controller, Request& request, Time now) {
  const Subsystem& subsystem = controller.subsystem;
  const uint8_t page = request.command.cdw10;
  const uint32_t nsid = request.command.nsid;
  if (page == NVME_IDENTIFY_CNS_CTRL) {
    describe_controller(controller, *reinterpret_cast<nvme_id_ctrl*>(request.data));
    return success;
  }
  if (subsystem.is_discovery()) {
    return invalid_field;
  }
  const Namespace* space = subsystem.find(nsid);
  if (space != nullptr &&
      (page == NVME_IDENTIFY_CNS_NS || page == NVME_IDENTIFY_CNS_NS_DESC_LIST)) {
    Controller::Scan& scan = controller.scans[nsid];
    scan.is_confirmed = scan.identified.has_value();
    if (page == NVME_IDENTIFY_CNS_NS) {
      scan.identified = now;
    }
  }
  switch (page) {
    case NVME_IDENTIFY_CNS_NS:
      if (space != nullptr) {
        describe_namespace(*space, *reinterpret_cast<nvme_id_ns*>(request.data));
      }
      // An unused number gives zeroes.
      return nsid != 0 && nsid <= max_nsid ? success : invalid_namespace;
    case NVME_IDENTIFY_CNS_NS_ACTIVE_LIST:
      list_namespaces(subsystem, nsid, *reinterpret_cast<nvme_ns_list*>(request.data));
      return nsid < NVME_NSID_ALL - 1 ? success : invalid_namespace;
    case NVME_IDENTIFY_CNS_NS_DESC_LIST: {
      if (space == nullptr) {
        return invalid_namespace;
      }
      auto& descriptor = *reinterpret_cast<nvme_ns_id_desc*>(request.data);
      descriptor.nidt = NVME_NIDT_UUID;
      descriptor.nidl = sizeof(Uuid);
      std::memcpy(descriptor.nid, space->uuid().data(), sizeof(Uuid));
      return success;
    }
    case NVME_IDENTIFY_CNS_CSI_CTRL:  // zeroes: the NVM command set has no further limits
      return request.command.cdw11 >> 24 == NVME_CSI_NVM ? success : invalid_field;
    default:
      return invalid_field;
  }
}

}  // namespace nvmf
