// What the real library reads from sysfs.
#include <endian.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <rdmadev_mad.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "lib/compat/link_rate.hpp"
#include "lib/compat/umad/port.hpp"
#include "lib/compat/verbs/query.hpp"

namespace compat::umad {
namespace {

template <size_t size>
void set_text(char (&field)[size], std::string_view text) {
  field[text.copy(field, size - 1)] = '\0';
}

umad_port_t describe_for_umad() {
  const DeviceUse use;
  const ibv_port_attr attr = describe_port(only_port);
  const ibv_gid gid = describe_gid(only_port, 0).gid;
  auto pkeys = std::make_unique<uint16_t[]>(attr.pkey_tbl_len);
  for (uint32_t index = 0; index < attr.pkey_tbl_len; ++index) {
    pkeys[index] = pkey_at(index);
  }
  umad_port_t port{.portnum = only_port,
                   .base_lid = attr.lid,
                   .lmc = attr.lmc,
                   .sm_lid = attr.sm_lid,
                   .sm_sl = attr.sm_sl,
                   .state = attr.state,
                   .phys_state = attr.phys_state,
                   .rate = link_rate_of(attr).tenths_of_gbps / 10,
                   .capmask = htobe32(attr.port_cap_flags),
                   .gid_prefix = gid.global.subnet_prefix,
                   .port_guid = gid.global.interface_id,
                   .pkeys_size = attr.pkey_tbl_len,
                   .pkeys = pkeys.release()};
  set_text(port.ca_name, device_name());
  set_text(port.link_layer, is_infiniband() ? "InfiniBand" : "Ethernet");
  return port;
}

umad_ca_t describe_adapter() {
  const DeviceUse use;
  const ibv_device_attr attr = describe_device().orig_attr;
  umad_ca_t ca{.node_type = IBV_NODE_CA,
               .numports = 1,
               .node_guid = attr.node_guid,
               .system_guid = attr.sys_image_guid};
  set_text(ca.ca_name, device_name());
  set_text(ca.fw_ver, attr.fw_ver);
  set_text(ca.ca_type, adapter_type());
  set_text(ca.hw_ver, line_of("{:#x}", attr.hw_ver).data());
  ca.ports[only_port] = new umad_port_t{describe_for_umad()};
  return ca;
}

// A subnet manager announces itself by holding the issm file open. Here that is a pipe, named
// through /proc, whose reading end shows a hang-up for as long as nobody has it open for writing.
class IssmFile {
 public:
  IssmFile() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
      fail(errno, "cannot make the issm file");
    }
    close(ends[1]);
    reader_ = ends[0];
    try {
      watch([this] { return follow(); });
    } catch (const std::bad_alloc&) {
      close(reader_);
      throw;
    }
  }

  Line path() const { return line_of("/proc/{}/fd/{}", getpid(), reader_); }

 private:
  bool follow() {
    pollfd state{.fd = reader_};
    const bool open = poll(&state, 1, 0) == 0;
    if (open == announced_ || rdmadev_modify_port(device(), open ? RDMADEV_PORT_SM : 0,
                                                  open ? 0 : RDMADEV_PORT_SM) == -ENOMEM) {
      return false;
    }
    announced_ = open;
    return true;
  }

  DeviceUse device_use_;
  int reader_ = -1;
  bool announced_ = false;
};

// The first active InfiniBand port, or else the first InfiniBand port, or else the first.
DeviceNumber default_adapter() {
  const auto merit = [](DeviceNumber number) {
    const DeviceScope on{number};
    const DeviceUse use;
    const bool is_usable = is_infiniband() && !device_has_failed();
    return std::pair{is_usable, is_usable && describe_port(only_port).state == IBV_PORT_ACTIVE};
  };
  return device_count() == 1 ? 0 : std::ranges::max(all_devices(), {}, merit);
}

std::string names_of_adapters() {
  return fmt::format(
      "{}", fmt::join(all_devices() | std::views::transform(environment::name_of_device), ", "));
}

}  // namespace

void select_adapter(const char* ca_name, int port_number, int not_found) {
  const auto devices = all_devices();
  const auto named = std::ranges::find_if(devices, [&](DeviceNumber number) {
    return ca_name == nullptr || std::strcmp(ca_name, environment::name_of_device(number)) == 0;
  });
  if (named == devices.end()) {
    fail(port_number == UMAD_ANY_PORT ? ENODEV : not_found,
         line_of("the adapters are: {}; --name gives other names", names_of_adapters()).data());
  }
  require(port_number == UMAD_ANY_PORT || port_number == only_port, not_found, "its one port is 1");
  select_device(ca_name != nullptr ? *named : default_adapter());
}

}  // namespace compat::umad

using namespace compat;
using namespace compat::umad;

int umad_init() { return 0; }
int umad_done() { return 0; }

int umad_get_cas_names(char cas[][UMAD_CA_NAME_LEN], int max) {
  int count = 0;
  for (const DeviceNumber number : all_devices() | std::views::take(std::max(max, 0))) {
    set_text(cas[count++], environment::name_of_device(number));
  }
  return count;
}

umad_device_node* umad_get_ca_device_list() {
  errno = 0;
  return result_or_null([] {
    std::unique_ptr<umad_device_node, decltype(&umad_free_ca_device_list)> list{
        nullptr, umad_free_ca_device_list};
    for (const DeviceNumber number : all_devices() | std::views::reverse) {
      auto* const node = new umad_device_node{nullptr, environment::name_of_device(number)};
      node->next = list.release();
      list.reset(node);
    }
    return list.release();
  });
}

void umad_free_ca_device_list(umad_device_node* head) {
  while (head != nullptr) {
    delete std::exchange(head, head->next);
  }
}

// The nodes stay where they are, and exchange their names.
int umad_sort_ca_device_list(umad_device_node** head, size_t /*size*/) {
  return errno_of([&] {
    std::vector<std::string_view> names;
    for (const umad_device_node* node = *head; node != nullptr; node = node->next) {
      names.emplace_back(node->ca_name);
    }
    std::ranges::sort(names);
    for (umad_device_node* node = *head; const std::string_view name : names) {
      std::exchange(node, node->next)->ca_name = name.data();
    }
  });
}

int umad_get_ca(const char* ca_name, umad_ca_t* ca) {
  return -errno_of([&] {
    select_adapter(ca_name, only_port, ENOENT);
    *ca = describe_adapter();
  });
}

int umad_release_ca(umad_ca_t* ca) {
  if (const std::unique_ptr<umad_port_t> port{std::exchange(ca->ports[only_port], nullptr)}) {
    umad_release_port(port.get());
  }
  return 0;
}

int umad_get_port(const char* ca_name, int portnum, umad_port_t* port) {
  return -errno_of([&] {
    select_adapter(ca_name, portnum, EIO);
    *port = describe_for_umad();
  });
}

int umad_release_port(umad_port_t* port) {
  delete[] std::exchange(port->pkeys, nullptr);
  port->pkeys_size = 0;
  return 0;
}

// Port 0 exists on switches only, and has its place in the list all the same.
int umad_get_ca_portguids(const char* ca_name, __be64* portguids, int max) {
  constexpr int places = only_port + 1;
  umad_port_t port{};
  if (umad_get_port(ca_name, only_port, &port) != 0) {
    return errno == ENOMEM ? -ENOMEM : -1;
  }
  umad_release_port(&port);
  if (portguids == nullptr || max < places) {
    return portguids == nullptr ? 0 : -ENOMEM;
  }
  portguids[0] = 0;
  portguids[only_port] = port.port_guid;
  return places;
}

// Debian 12's headers lack these three, so they get their public names from asm labels.
namespace compat::umad {

// struct umad_ca_pair. A card with several planes has one device for subnet management and another
// for the rest.
struct AdapterPair {
  char smi_name[UMAD_CA_NAME_LEN];
  uint32_t smi_preferred_port;
  char gsi_name[UMAD_CA_NAME_LEN];
  uint32_t gsi_preferred_port;
};

static AdapterPair pair_of(DeviceNumber number) {
  AdapterPair pair{.smi_preferred_port = only_port, .gsi_preferred_port = only_port};
  set_text(pair.gsi_name, environment::name_of_device(number));
  set_text(pair.smi_name, environment::name_of_device(number));
  return pair;
}

int get_pairs(AdapterPair* pairs, size_t max) asm("umad_get_smi_gsi_pairs");
int get_pairs(AdapterPair* pairs, size_t max) {
  const size_t count = std::min<size_t>(device_count(), max);
  std::ranges::transform(all_devices() | std::views::take(count), pairs, pair_of);
  return static_cast<int>(count);
}

int get_pair(const char*, uint8_t, AdapterPair*, unsigned) asm("umad_get_smi_gsi_pair_by_ca_name");
int get_pair(const char* name, uint8_t port_number, AdapterPair* pair, unsigned /*enforce_smi*/) {
  const auto find = [&] {
    select_adapter(name, port_number, ENODEV);
    *pair = pair_of(selected_device());
  };
  return -errno_of(find, {"umad_get_smi_gsi_pair_by_ca_name"});
}

int open_smi_port(const char* name, int port_number) asm("umad_open_smi_port");
int open_smi_port(const char* name, int port_number) { return umad_open_port(name, port_number); }

}  // namespace compat::umad

int umad_get_issm_path(const char* ca_name, int portnum, char path[], int max) {
  return -errno_of([&] {
    select_adapter(ca_name, portnum, EINVAL);
    require(is_infiniband(), EOPNOTSUPP, "an Ethernet port has no subnet manager");
    struct Issm {
      std::once_flag once;
      std::optional<IssmFile> file;
    };
    Issm& issm = per_device<Issm>();
    std::call_once(issm.once, [&] { issm.file.emplace(); });
    std::snprintf(path, max, "%s", issm.file->path().data());
  });
}
