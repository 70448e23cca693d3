#include "lib/rdmadev/ethernet_settings.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "lib/common/quantity.hpp"

namespace rdmadev {
namespace {

// The items of a list such as "3, 4". An empty one is kept, for the caller to refuse.
std::vector<std::string_view> split_list(std::string_view text, char separator) {
  std::vector<std::string_view> items;
  for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find(separator);
    std::string_view item = text.substr(0, end);
    item.remove_prefix(std::min(item.find_first_not_of(' '), item.size()));
    items.push_back(item.substr(0, item.find_last_not_of(' ') + 1));
  }
  return items;
}

std::optional<uint32_t> parse_number_below(std::string_view text, uint32_t limit) {
  const auto value = parse_quantity(text);
  return value < limit ? value : std::nullopt;
}

Result<> read_pfc(const std::string& text, EthernetSettings& settings) {
  settings.pfc = 0;
  if (text == "off") {
    return {};
  }
  for (const std::string_view item : split_list(text, ',')) {
    const auto priority = parse_number_below(item, ethernet_priorities);
    if (!priority) {
      return fail(EINVAL, "pfc={} is neither off nor priorities from 0 to 7, as in 3 or [3,4]",
                  text);
    }
    *settings.pfc |= 1U << *priority;
  }
  return {};
}

Result<> read_trust(const std::string& text, EthernetSettings& settings) {
  if (text != "pcp" && text != "dscp") {
    return fail(EINVAL, "trust={} is not one of: pcp, dscp", text);
  }
  settings.trust = text == "pcp" ? RDMADEV_TRUST_PCP : RDMADEV_TRUST_DSCP;
  return {};
}

Result<> read_dscp_map(const std::string& text, EthernetSettings& settings) {
  for (const std::string_view item : split_list(text, ',')) {
    const std::vector<std::string_view> halves = split_list(item, ':');
    const auto dscp = parse_number_below(halves.front(), dscp_count);
    const auto priority = parse_number_below(halves.back(), ethernet_priorities);
    if (halves.size() != 2 || !dscp || !priority) {
      return fail(EINVAL,
                  "dscp_map= has '{}', which is not a DSCP from 0 to 63 and its priority from 0 to "
                  "7, as in 26:3 or [26:3,48:6]",
                  item);
    }
    if (std::exchange(settings.dscp_map[*dscp], *priority)) {
      return fail(EINVAL, "dscp_map= has DSCP {} twice", *dscp);
    }
  }
  return {};
}

Result<> read_speed(const std::string& text, EthernetSettings& settings) {
  if (text == "auto") {
    settings.speed_mbps = EthernetSettings::any_speed;
    return {};
  }
  settings.speed_mbps = parse_number_below(text, UINT32_MAX);
  if (settings.speed_mbps.value_or(0) == 0) {
    return fail(EINVAL, "speed={} is neither auto nor a speed in Mb/s, such as 100000", text);
  }
  return {};
}

Result<> read_autoneg(const std::string& text, EthernetSettings& settings) {
  if (text != "on" && text != "off") {
    return fail(EINVAL, "autoneg={} is not one of: on, off", text);
  }
  settings.autoneg = text == "on";
  settings.speed_mbps = settings.speed_mbps.value_or(EthernetSettings::any_speed);
  if (!settings.autoneg && settings.speed_mbps == EthernetSettings::any_speed) {
    return fail(EINVAL, "autoneg=off needs the speed to run at, as in speed=100000");
  }
  return {};
}

Result<> read_fec(const std::string& text, EthernetSettings& settings) {
  // In the order of enum rdmadev_fec.
  constexpr std::array<std::string_view, 5> names{"auto", "off", "baser", "rs", "llrs"};
  const auto* const name = std::ranges::find(names, text);
  if (name == names.end()) {
    return fail(EINVAL, "fec={} is not one of: {}", text, fmt::join(names, ", "));
  }
  settings.fec = static_cast<rdmadev_fec>(name - names.begin());
  return {};
}

}  // namespace

Result<EthernetSettings> EthernetSettings::take(DeviceArgs& args) {
  using Reader = Result<> (*)(const std::string& text, EthernetSettings& settings);
  // autoneg= looks at what speed= gave.
  constexpr std::pair<std::string_view, Reader> keys[] = {
      {"pfc", read_pfc},     {"trust", read_trust},     {"dscp_map", read_dscp_map},
      {"speed", read_speed}, {"autoneg", read_autoneg}, {"fec", read_fec}};
  EthernetSettings settings;
  for (const auto& [key, read] : keys) {
    if (const auto text = RDMADEV_TRY(args.take(key))) {
      RDMADEV_TRY(read(*text, settings));
      settings.given_key = settings.given_key.empty() ? key : settings.given_key;
    }
  }
  return settings;
}

}  // namespace rdmadev
