#include "lib/rdmadev/settings.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>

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

std::optional<unsigned> parse_prefix_length(std::string_view text) {
  unsigned length = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), length);
  return error == std::errc{} && end == text.end() && length <= gid_bits ? std::optional{length}
                                                                         : std::nullopt;
}

// With no prefix length, every address of the family is a neighbour.
Result<> add_address(Settings& settings, const std::string& text) {
  const size_t slash = text.find('/');
  const auto gid = parse_gid(text.substr(0, slash));
  const auto length = slash == std::string::npos ? 0 : parse_prefix_length(text.substr(slash + 1));
  const unsigned mapping = gid && is_mapped_ipv4(*gid) ? ipv4_mapping_bits : 0;
  if (!gid || !length || mapping + *length > gid_bits) {
    return fail(EINVAL, "ip={} is not an address such as 192.0.2.1/24 or 2001:db8::1/64", text);
  }
  settings.addresses.push_back(*gid);
  settings.prefix_lengths.push_back(mapping + *length);
  return {};
}

Result<> add_gateway(Settings& settings, const std::string& text) {
  const auto gateway = parse_gid(text);
  if (!gateway) {
    return fail(EINVAL, "gateway={} is not an address such as 192.0.2.254 or fe80::1", text);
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
      settings.gateways.push_back(*gateway);
      return {};
    }
  }
  return fail(EINVAL, "gateway={} is in none of the device's subnets, given as ip=ADDRESS/LENGTH",
              text);
}

}  // namespace

bool share_prefix(const rdmadev_gid& one, const rdmadev_gid& other, unsigned length) {
  const unsigned whole = length / 8;
  return std::equal(one.raw, one.raw + whole, other.raw) &&
         (length % 8 == 0 || (one.raw[whole] ^ other.raw[whole]) >> (8 - length % 8) == 0);
}

Result<Settings> Settings::take(DeviceArgs& args) {
  constexpr uint64_t max_vlan = 4094;
  constexpr uint64_t jumbo_mtu = 9000;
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
  settings.ethernet_mtu = settings.mtu_is_given ? mtu : jumbo_mtu;
  settings.timeout =
      std::chrono::milliseconds(RDMADEV_TRY(args.take_number("timeout_ms", ten_seconds, one_hour)));
  return settings;
}

}  // namespace rdmadev
