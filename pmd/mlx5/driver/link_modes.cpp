#include "pmd/mlx5/driver/link_modes.hpp"

#include <fmt/format.h>

namespace rdmadev::mlx5 {
namespace {

using hw::PtysReg;

struct LinkSpeed {
  uint32_t mbps;
  uint32_t modes;           // bits as in Linux's enum mlx5e_link_mode
  uint32_t extended_modes;  // and as in its enum mlx5e_ext_link_mode

  uint32_t modes_among(uint32_t bits, bool extended) const {
    return bits & (extended ? extended_modes : modes);
  }
};

constexpr uint32_t mode_bits(auto... bits) { return ((1U << bits) | ...); }

constexpr auto link_speeds = std::to_array<LinkSpeed>({
    {100, mode_bits(24), mode_bits(0)},
    {1'000, mode_bits(0, 1, 25), mode_bits(1)},
    {5'000, 0, mode_bits(3)},
    {10'000, mode_bits(2, 3, 4, 12, 13, 14, 26), mode_bits(4)},
    {20'000, mode_bits(5), 0},
    {25'000, mode_bits(27, 28, 29), mode_bits(6)},
    {40'000, mode_bits(6, 7, 15, 16), mode_bits(5)},
    {50'000, mode_bits(18, 30, 31), mode_bits(7, 8)},
    {56'000, mode_bits(8), 0},
    {100'000, mode_bits(20, 21, 22, 23), mode_bits(9, 10, 11)},
    {200'000, 0, mode_bits(12, 13, 14)},
    {400'000, 0, mode_bits(15, 16, 17)},
    {800'000, 0, mode_bits(19, 20)},
    {1'600'000, 0, mode_bits(23)},
});

static_assert(link_speeds.size() <= std::size(rdmadev_ethernet_info{}.speeds_mbps));

// Slowest first.
std::vector<uint32_t> speeds_of(uint32_t modes, bool extended) {
  std::vector<uint32_t> speeds;
  for (const LinkSpeed& speed : link_speeds) {
    if (speed.modes_among(modes, extended) != 0) {
      speeds.push_back(speed.mbps);
    }
  }
  return speeds;
}

// A port that has both kinds of mode may have been set up with the older.
std::vector<uint32_t> speeds_in(const Record<PtysReg>& link, Field<PtysReg> older,
                                Field<PtysReg> extended) {
  const bool is_extended = link.view().get(extended) != 0;
  return speeds_of(link.view().get(is_extended ? extended : older), is_extended);
}

Record<PtysReg> for_ethernet() {
  auto link = for_port<PtysReg>();
  link.view().set(PtysReg::proto_mask, hw::PtysProtocol::en);
  return link;
}

Result<Record<PtysReg>> read_link_modes(Firmware& firmware) {
  return read_register(firmware, hw::RegisterId::ptys, for_ethernet());
}

}  // namespace

Result<uint32_t> read_speed(Firmware& firmware) {
  const std::vector<uint32_t> speeds = speeds_in(
      RDMADEV_TRY(read_link_modes(firmware)), PtysReg::eth_proto_oper, PtysReg::ext_eth_proto_oper);
  return speeds.empty() ? 0 : speeds.front();
}

Result<> describe_link_modes(Firmware& firmware, rdmadev_ethernet_info& info) {
  const Record<PtysReg> link = RDMADEV_TRY(read_link_modes(firmware));
  info.known |= RDMADEV_ETHERNET_LINK_MODES;
  info.autoneg = !link.view().get<bool>(PtysReg::an_disable_admin);
  std::ranges::copy(speeds_in(link, PtysReg::eth_proto_admin, PtysReg::ext_eth_proto_admin),
                    info.speeds_mbps);
  return {};
}

// As under Linux's mlx5e_ethtool_set_link_ksettings(), a speed allows each of its modes.
Result<> plan_speed(Firmware& firmware, const EthernetSettings& settings, PortChanges& changes) {
  if (!settings.speed_mbps) {
    return {};
  }
  const Record<PtysReg> link = RDMADEV_TRY(read_link_modes(firmware));
  const auto now = link.view();
  const bool extended = now.get(PtysReg::ext_eth_proto_capability) != 0;
  const uint32_t offered =
      now.get(extended ? PtysReg::ext_eth_proto_capability : PtysReg::eth_proto_capability);
  uint32_t modes = offered;
  if (settings.speed_mbps != EthernetSettings::any_speed) {
    const auto* const speed = std::ranges::find(link_speeds, settings.speed_mbps, &LinkSpeed::mbps);
    modes = speed == link_speeds.end() ? 0 : speed->modes_among(offered, extended);
  }
  if (modes == 0) {
    return fail(EINVAL, "speed={} is not one of the port's speeds, in Mb/s: {}",
                *settings.speed_mbps, fmt::join(speeds_of(offered, extended), ", "));
  }
  if (!settings.autoneg && !now.get<bool>(PtysReg::an_disable_cap)) {
    return fail(EOPNOTSUPP, "the port always negotiates its speed: leave autoneg=off out");
  }
  const auto allowed = extended ? PtysReg::ext_eth_proto_admin : PtysReg::eth_proto_admin;
  if (modes != now.get(allowed) || settings.autoneg == now.get<bool>(PtysReg::an_disable_admin)) {
    Record<PtysReg> wanted = for_ethernet();
    wanted.view().set(allowed, modes).set(PtysReg::an_disable_admin, !settings.autoneg);
    changes.add("speed", hw::RegisterId::ptys, wanted);
    changes.restarts_link = true;
  }
  return {};
}

}  // namespace rdmadev::mlx5
