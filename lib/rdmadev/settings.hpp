// The keys that every device takes.
#pragma once

#include <rdmadev.h>

#include <array>
#include <optional>
#include <vector>

#include "lib/base/clock.hpp"
#include "lib/base/device_args.hpp"
#include "lib/rdmadev/ethernet_settings.hpp"

namespace rdmadev {

struct Settings {
  static Result<Settings> take(DeviceArgs& args);
  // The keys of a family whose ports share one PCI function.
  Result<> take_port_choice(DeviceArgs& args);

  std::vector<rdmadev_gid> addresses;         // ip=
  std::vector<uint8_t> prefix_lengths;        // of each address, in bits of its GID
  std::vector<rdmadev_gid> gateways;          // gateway=, at most one of each family
  std::optional<std::array<uint8_t, 6>> mac;  // mac=, for a function that has none
  uint16_t vlan;                              // vlan=, for all addresses; 0 for none
  uint32_t roce_version;                      // roce=; 0 for the newest that the card has
  uint32_t ethernet_mtu;                      // mtu=, an upper limit
  bool mtu_is_given;
  Duration timeout;  // timeout_ms=, for each wait on the firmware
  bool timeout_is_given;
  std::string firmware_file;                     // firmware_file=, for a family that loads one
  bool log_model = false;                        // log_model=
  bool blueflame = true;                         // blueflame=
  bool scatter_to_cqe = false;                   // scatter_to_cqe=
  uint32_t physical_port = 1;                    // phys_port=
  std::optional<rdmadev_link_layer> link_layer;  // port_type=
  EthernetSettings ethernet;
};

struct PortAddress {
  rdmadev_gid gid;
  unsigned prefix_length;  // in bits of the GID
};

// The value of ip=.
Result<PortAddress> parse_port_address(const std::string& text);

// Whether the first `length` bits are the same.
bool share_prefix(const rdmadev_gid& one, const rdmadev_gid& other, unsigned length);

}  // namespace rdmadev
