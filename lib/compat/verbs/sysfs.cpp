// What Linux shows under /sys/class/infiniband, in the formats of its core/sysfs.c. rdmadev-run
// --sysfs has put a folder there for us to write in.
#include <endian.h>
#include <fmt/core.h>

#include <filesystem>
#include <mutex>

#include "lib/compat/call.hpp"
#include "lib/compat/link_rate.hpp"
#include "lib/compat/name_table.hpp"
#include "lib/compat/verbs/query.hpp"
#include "lib/compat/verbs/replace_file.hpp"

namespace compat {
namespace {

namespace fs = std::filesystem;

std::string guid_text(__be64 guid) {
  const uint64_t value = be64toh(guid);
  return fmt::format("{:04x}:{:04x}:{:04x}:{:04x}", value >> 48, value >> 32 & 0xffff,
                     value >> 16 & 0xffff, value & 0xffff);
}

// A card has its own folder, with its place in the PCI tree.
void show_pci_function(const fs::path& folder) {
  const rdmadev_info& info = device_info();
  if (info.doorbell == RDMADEV_DOORBELL_TRAPPED) {
    replace_file(folder / "numa_node", std::to_string(info.numa_node));
    replace_file(folder / "vendor", fmt::format("{:#06x}", info.vendor_id));
    replace_file(folder / "device", fmt::format("{:#06x}", info.device_id));
  } else if (!is_symlink(folder)) {
    fs::create_symlink(fs::path{"/sys/bus/pci/devices"} / info.name, folder);
  }
}

void show_adapter(const fs::path& folder) {
  const ibv_device_attr attr = describe_device().orig_attr;
  replace_file(folder / "node_type", "1: CA");
  replace_file(folder / "node_guid", guid_text(attr.node_guid));
  replace_file(folder / "sys_image_guid", guid_text(attr.sys_image_guid));
  replace_file(folder / "fw_ver", attr.fw_ver);
  replace_file(folder / "hca_type", adapter_type());
  replace_file(folder / "hw_rev", fmt::format("{:#x}", attr.hw_ver));
  show_pci_function(folder / "device");
}

void show_link(const fs::path& folder, const ibv_port_attr& port) {
  const char* const state = name_in({{IBV_PORT_DOWN, "DOWN"},
                                     {IBV_PORT_INIT, "INIT"},
                                     {IBV_PORT_ARMED, "ARMED"},
                                     {IBV_PORT_ACTIVE, "ACTIVE"}},
                                    port.state, "UNKNOWN");
  const char* const physical_state = name_in({{1, "Sleep"},
                                              {2, "Polling"},
                                              {3, "Disabled"},
                                              {4, "PortConfigurationTraining"},
                                              {5, "LinkUp"},
                                              {6, "LinkErrorRecovery"},
                                              {7, "Phy Test"}},
                                             port.phys_state, "<unknown>");
  const LinkRate rate = link_rate_of(port);
  replace_file(folder / "state", fmt::format("{}: {}", static_cast<int>(port.state), state));
  replace_file(folder / "phys_state", fmt::format("{}: {}", port.phys_state, physical_state));
  replace_file(folder / "rate", fmt::format("{} Gb/sec ({}X {})", rate.tenths_of_gbps / 10.0,
                                            rate.lanes, rate.lane_speed));
  replace_file(folder / "link_layer", is_infiniband() ? "InfiniBand" : "Ethernet");
  replace_file(folder / "lid", fmt::format("{:#x}", port.lid));
  replace_file(folder / "lid_mask_count", std::to_string(port.lmc));
  replace_file(folder / "sm_lid", fmt::format("{:#x}", port.sm_lid));
  replace_file(folder / "sm_sl", std::to_string(port.sm_sl));
  replace_file(folder / "cap_mask", fmt::format("{:#010x}", port.port_cap_flags));
}

void show_tables(const fs::path& folder, const ibv_port_attr& port) {
  for (int index = 0; index < port.gid_tbl_len; ++index) {
    const ibv_gid_entry entry = describe_gid(only_port, index);
    replace_file(folder / "gids" / std::to_string(index),
                 fmt::format("{}:{}", guid_text(entry.gid.global.subnet_prefix),
                             guid_text(entry.gid.global.interface_id)));
    replace_file(folder / "gid_attrs/types" / std::to_string(index),
                 entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
  }
  for (int index = 0; index < port.pkey_tbl_len; ++index) {
    replace_file(folder / "pkeys" / std::to_string(index), fmt::format("{:#06x}", pkey_at(index)));
  }
}

}  // namespace

void refresh_sysfs() {
  static const bool wanted = std::getenv(environment::sysfs) != nullptr;
  if (!wanted) {
    return;
  }
  // Old files are no reason to fail the program's call, or to lose an event.
  errno_of([] {
    // A run's processes share the files, which describe the device that the launcher named.
    if (is_further_member()) {
      return;
    }
    struct WritersMutex : std::mutex {};
    const std::lock_guard<std::mutex> lock{process_wide<WritersMutex>()};
    const fs::path folder = fs::path{"/sys/class/infiniband"} / device_name();
    const ibv_port_attr port = describe_port(only_port);
    show_adapter(folder);
    show_link(folder / "ports/1", port);
    show_tables(folder / "ports/1", port);
  });
}

}  // namespace compat
