// What the real library reads from sysfs.
#include <endian.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <rdmadev_mad.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <memory>
#include <utility>

#include "lib/compat/umad/port.hpp"

namespace compat::umad {
namespace {

// libibverbs has the answers in the right form, for both kinds of port.
using Verbs = std::unique_ptr<ibv_context, decltype(&ibv_close_device)>;

Verbs open_verbs() {
  ibv_device** const list = ibv_get_device_list(nullptr);
  Verbs verbs{list != nullptr ? ibv_open_device(*list) : nullptr, ibv_close_device};
  ibv_free_device_list(list);
  require(verbs != nullptr, ENODEV, "the device cannot be opened");
  return verbs;
}

void check_query(int result) { require(result == 0, EIO, "the device cannot be queried"); }

template <size_t size>
void set_text(char (&field)[size], std::string_view text) {
  field[text.copy(field, size - 1)] = '\0';
}

// In whole Gb/s. Both arguments have one bit set.
unsigned rate_of(uint8_t width, uint8_t speed) {
  constexpr std::array<unsigned, 5> lanes{1, 4, 8, 12, 2};
  constexpr std::array<unsigned, 8> tenths{25, 50, 100, 100, 140, 250, 500, 1000};
  const unsigned width_bit = std::countr_zero(width);
  const unsigned speed_bit = std::countr_zero(speed);
  const bool known = width_bit < lanes.size() && speed_bit < tenths.size();
  return known ? lanes[width_bit] * tenths[speed_bit] / 10 : 0;
}

umad_port_t describe_port() {
  const Verbs verbs = open_verbs();
  ibv_port_attr attr{};
  ibv_gid gid{};
  check_query(ibv_query_port(verbs.get(), only_port, &attr));
  check_query(ibv_query_gid(verbs.get(), only_port, 0, &gid));
  auto pkeys = std::make_unique<uint16_t[]>(attr.pkey_tbl_len);
  for (uint32_t index = 0; index < attr.pkey_tbl_len; ++index) {
    check(rdmadev_query_pkey(device(), index, &pkeys[index]));
  }
  umad_port_t port{.portnum = only_port,
                   .base_lid = attr.lid,
                   .lmc = attr.lmc,
                   .sm_lid = attr.sm_lid,
                   .sm_sl = attr.sm_sl,
                   .state = attr.state,
                   .phys_state = attr.phys_state,
                   .rate = rate_of(attr.active_width, attr.active_speed),
                   .capmask = htobe32(attr.port_cap_flags),
                   .gid_prefix = gid.global.subnet_prefix,
                   .port_guid = gid.global.interface_id,
                   .pkeys_size = attr.pkey_tbl_len,
                   .pkeys = pkeys.release()};
  set_text(port.ca_name, device_name);
  set_text(port.link_layer, is_infiniband() ? "InfiniBand" : "Ethernet");
  return port;
}

umad_ca_t describe_adapter() {
  ibv_device_attr attr{};
  check_query(ibv_query_device(open_verbs().get(), &attr));
  umad_ca_t ca{.node_type = IBV_NODE_CA,
               .numports = 1,
               .node_guid = attr.node_guid,
               .system_guid = attr.sys_image_guid};
  set_text(ca.ca_name, device_name);
  set_text(ca.fw_ver, attr.fw_ver);
  set_text(ca.ca_type, device_info().name);
  set_text(ca.hw_ver, std::to_string(attr.hw_ver));
  ca.ports[only_port] = new umad_port_t{describe_port()};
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
    watch([this] { return follow(); });
  }

  std::string path() const { return fmt::format("/proc/{}/fd/{}", getpid(), reader_); }

 private:
  bool follow() {
    pollfd state{.fd = reader_};
    const bool open = poll(&state, 1, 0) == 0;
    if (open == std::exchange(announced_, open)) {
      return false;
    }
    rdmadev_modify_port(device(), open ? RDMADEV_PORT_SM : 0, open ? 0 : RDMADEV_PORT_SM);
    return true;
  }

  int reader_ = -1;
  bool announced_ = false;
};

}  // namespace
}  // namespace compat::umad

using namespace compat;
using namespace compat::umad;

int umad_init() { return 0; }
int umad_done() { return 0; }

int umad_get_cas_names(char cas[][UMAD_CA_NAME_LEN], int max) {
  if (!has_device() || max < 1) {
    return 0;
  }
  set_text(cas[0], device_name);
  return 1;
}

umad_device_node* umad_get_ca_device_list() {
  errno = 0;
  return has_device() ? new (std::nothrow) umad_device_node{nullptr, device_name} : nullptr;
}

void umad_free_ca_device_list(umad_device_node* head) { delete head; }

// A list of one is in order.
int umad_sort_ca_device_list(umad_device_node** /*head*/, size_t /*size*/) { return 0; }

int umad_get_ca(const char* ca_name, umad_ca_t* ca) {
  return -errno_of([&] {
    check_names(ca_name, UMAD_ANY_PORT);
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
    check_names(ca_name, portnum);
    *port = describe_port();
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
  if (const int result = umad_get_port(ca_name, only_port, &port)) {
    return result;
  }
  umad_release_port(&port);
  if (portguids == nullptr || max < places) {
    return portguids == nullptr ? 0 : -ENOMEM;
  }
  portguids[0] = 0;
  portguids[only_port] = port.port_guid;
  return places;
}

#if HAS_UMAD_CA_PAIR
// A card with several planes has one device for subnet management and another for the rest.
int umad_get_smi_gsi_pairs(umad_ca_pair cas[], size_t max) {
  if (!has_device() || max == 0) {
    return 0;
  }
  cas[0] = {};
  set_text(cas[0].gsi_name, device_name);
  set_text(cas[0].smi_name, device_name);
  return 1;
}

int umad_get_smi_gsi_pair_by_ca_name(const char* devname, uint8_t portnum, umad_ca_pair* ca_pair,
                                     unsigned /*enforce_smi*/) {
  return -errno_of([&] {
    check_names(devname, portnum);
    umad_get_smi_gsi_pairs(ca_pair, 1);
    ca_pair->smi_preferred_port = ca_pair->gsi_preferred_port = only_port;
  });
}

int umad_open_smi_port(const char* ca_name, int portnum) {
  return umad_open_port(ca_name, portnum);
}
#endif

int umad_get_issm_path(const char* ca_name, int portnum, char path[], int max) {
  return -errno_of([&] {
    check_names(ca_name, portnum);
    require(is_infiniband(), EOPNOTSUPP, "an Ethernet port has no subnet manager");
    static auto* const file = new IssmFile;
    std::snprintf(path, max, "%s", file->path().c_str());
  });
}
