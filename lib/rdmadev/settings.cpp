#include "lib/rdmadev/settings.hpp"

#include <arpa/inet.h>
#include <rte_ether.h>

#include <algorithm>
#include <bit>
#include <span>

#include "lib/base/endian.hpp"
#include "lib/base/mac_key.hpp"
#include "lib/common/quantity.hpp"

namespace rdmadev {
namespace {

constexpr unsigned gid_bits = 128;
// An IPv4 address takes the last 32 bits of a GID.
constexpr unsigned ipv4_mapping_bits = 96;
constexpr rdmadev_gid ipv4_mapping{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
constexpr rdmadev_gid link_local_network{{0xfe, 0x80}};

bool is_mapped_ipv4(const rdmadev_gid& gid) {
  return share_prefix(gid, ipv4_mapping, ipv4_mapping_bits);
}

std::optional<rdmadev_gid> parse_gid(const std::string& text) {
  const bool ipv6 = text.find(':') != std::string::npos;
  rdmadev_gid gid{};
  const bool valid = inet_pton(AF_INET6, (ipv6 ? text : "::ffff:" + text).c_str(), gid.raw) == 1;
  return valid ? std::optional{gid} : std::nullopt;
}

// Why no host on a link can have this address, in a subnet whose prefix has `length` bits of the
// GID. Empty if one can.
std::string_view why_unusable(const rdmadev_gid& gid, unsigned length) {
  if (!is_mapped_ipv4(gid)) {
    const auto address = std::bit_cast<in6_addr>(gid);
    return IN6_IS_ADDR_UNSPECIFIED(&address) ? "the unspecified address"
           : IN6_IS_ADDR_LOOPBACK(&address)  ? "a loopback address"
           : IN6_IS_ADDR_MULTICAST(&address) ? "a multicast address"
           : IN6_IS_ADDR_V4COMPAT(&address)  ? "a reserved address (::/96)"
                                             : "";
  }
  const uint32_t address = load<Be32>(std::as_bytes(std::span{gid.raw}).last(4).data()).value();
  // A subnet of one or two addresses has no broadcast address.
  const unsigned host_bits = gid_bits - length;
  const bool is_broadcast =
      address == INADDR_BROADCAST ||
      (host_bits > 1 && static_cast<unsigned>(std::countr_one(address)) >= host_bits);
  return address == INADDR_ANY             ? "the unspecified address"
         : address >> 24 == 0              ? "a reserved address (0.0.0.0/8)"
         : address >> 24 == IN_LOOPBACKNET ? "a loopback address"
         : IN_MULTICAST(address)           ? "a multicast address"
         : is_broadcast                    ? "a broadcast address"
                                           : "";
}

bool has_address(const Settings& settings, const rdmadev_gid& gid) {
  return std::ranges::any_of(
      settings.addresses, [&](const rdmadev_gid& own) { return share_prefix(own, gid, gid_bits); });
}

Result<> add_address(Settings& settings, const std::string& text) {
  const PortAddress address = RDMADEV_TRY(parse_port_address(text));
  if (has_address(settings, address.gid)) {
    return fail(EINVAL, "ip={} is given twice", text);
  }
  settings.addresses.push_back(address.gid);
  settings.prefix_lengths.push_back(address.prefix_length);
  return {};
}

Result<> add_gateway(Settings& settings, const std::string& text) {
  const auto gateway = parse_gid(text);
  if (!gateway) {
    return fail(EINVAL, "gateway={} is not an address such as 192.0.2.254 or fe80::1", text);
  }
  const auto refuse = [&](std::string_view kind) {
    return fail(EINVAL, "gateway={} is {}: give a router's, or leave gateway= out", text, kind);
  };
  if (const std::string_view kind = why_unusable(*gateway, gid_bits); !kind.empty()) {
    return refuse(kind);
  }
  if (has_address(settings, *gateway)) {
    return refuse("the port's own address");
  }
  const bool ipv4 = is_mapped_ipv4(*gateway);
  if (std::ranges::count(settings.gateways, ipv4, is_mapped_ipv4) != 0) {
    return fail(EINVAL, "gateway={} is the second for IPv{}, which can have one", text,
                ipv4 ? 4 : 6);
  }
  for (size_t index = 0; index < settings.addresses.size(); ++index) {
    const rdmadev_gid& address = settings.addresses[index];
    const unsigned length = settings.prefix_lengths[index];
    if (is_mapped_ipv4(address) == ipv4 && length > (ipv4 ? ipv4_mapping_bits : 0) &&
        (share_prefix(address, *gateway, length) ||
         share_prefix(link_local_network, *gateway, gid_bits / 2))) {
      if (const std::string_view kind = why_unusable(*gateway, length); !kind.empty()) {
        return refuse(kind);
      }
      settings.gateways.push_back(*gateway);
      return {};
    }
  }
  return fail(EINVAL, "gateway={} is in none of the device's subnets, given as ip=ADDRESS/LENGTH",
              text);
}

}  // namespace

// With no prefix length, every address of the family is a neighbour.
Result<PortAddress> parse_port_address(const std::string& text) {
  const size_t slash = text.find('/');
  const auto gid = parse_gid(text.substr(0, slash));
  const auto length =
      slash == std::string::npos ? 0 : parse_number<uint8_t>(text.substr(slash + 1));
  const unsigned mapping = gid && is_mapped_ipv4(*gid) ? ipv4_mapping_bits : 0;
  if (!gid || !length || mapping + *length > gid_bits) {
    return fail(EINVAL, "ip={} is not an address such as 192.0.2.1/24 or 2001:db8::1/64", text);
  }
  if (const std::string_view kind = why_unusable(*gid, mapping + *length); !kind.empty()) {
    return fail(EINVAL, "ip={} is {}: give the port one of its own, such as 192.0.2.1/24", text,
                kind);
  }
  return PortAddress{*gid, mapping + *length};
}

bool share_prefix(const rdmadev_gid& one, const rdmadev_gid& other, unsigned length) {
  const unsigned whole = length / 8;
  return std::equal(one.raw, one.raw + whole, other.raw) &&
         (length % 8 == 0 || (one.raw[whole] ^ other.raw[whole]) >> (8 - length % 8) == 0);
}

Result<Settings> Settings::take(DeviceArgs& args) {
  constexpr uint64_t max_vlan = 4094;
  constexpr uint64_t absent = UINT64_MAX;
  constexpr uint64_t ten_seconds = 10'000;
  constexpr uint64_t one_hour = 3'600'000;
  Settings settings;
  for (const std::string& text : args.take_all("ip")) {
    RDMADEV_TRY(add_address(settings, text));
  }
  for (const std::string& text : args.take_all("gateway")) {
    RDMADEV_TRY(add_gateway(settings, text));
  }
  settings.vlan = RDMADEV_TRY(args.take_number("vlan", 0, max_vlan));
  const std::string roce = RDMADEV_TRY(args.take_choice("roce", {"newest", "v1", "v2"}));
  settings.roce_version = roce == "v1" ? 1 : roce == "v2" ? 2 : 0;
  const uint64_t mtu = RDMADEV_TRY(args.take_number("mtu", absent, UINT16_MAX));
  settings.mtu_is_given = mtu != absent;
  settings.ethernet_mtu = settings.mtu_is_given ? mtu : RTE_ETHER_MTU;
  settings.ethernet = RDMADEV_TRY(EthernetSettings::take(args));
  const uint64_t timeout_ms = RDMADEV_TRY(args.take_number("timeout_ms", absent, one_hour));
  settings.timeout_is_given = timeout_ms != absent;
  settings.timeout =
      std::chrono::milliseconds(settings.timeout_is_given ? timeout_ms : ten_seconds);
  // An emulated port takes the same key, so it is read from a copy.
  DeviceArgs copy = args;
  settings.mac = RDMADEV_TRY(take_mac(copy));
  settings.log_model = RDMADEV_TRY(args.take_number("log_model", 0, 1)) != 0;
  settings.blueflame = RDMADEV_TRY(args.take_number("blueflame", 1, 1)) != 0;
  settings.scatter_to_cqe = RDMADEV_TRY(args.take_number("scatter_to_cqe", 0, 1)) != 0;
  return settings;
}

Result<> Settings::take_port_choice(DeviceArgs& args) {
  physical_port = RDMADEV_TRY(args.take_choice("phys_port", {"1", "2"})) == "2" ? 2 : 1;
  const std::string type = RDMADEV_TRY(args.take_choice("port_type", {"auto", "ib", "eth"}));
  if (type != "auto") {
    link_layer = type == "ib" ? RDMADEV_LINK_LAYER_INFINIBAND : RDMADEV_LINK_LAYER_ETHERNET;
  }
  return {};
}

}  // namespace rdmadev
