#include "pmd/mlx5/driver/fec.hpp"

namespace rdmadev::mlx5 {
namespace {

using hw::PplmReg;

// The register has a choice for each group of link modes.
struct FecChoice {
  Field<PplmReg> offered;
  Field<PplmReg> chosen;
  bool has_50g_lanes = false;
};

constexpr auto all_fec_choices = std::to_array<FecChoice>({
    {PplmReg::fec_override_cap_10g_40g, PplmReg::fec_override_admin_10g_40g},
    {PplmReg::fec_override_cap_25g, PplmReg::fec_override_admin_25g},
    {PplmReg::fec_override_cap_50g, PplmReg::fec_override_admin_50g},
    {PplmReg::fec_override_cap_56g, PplmReg::fec_override_admin_56g},
    {PplmReg::fec_override_cap_100g, PplmReg::fec_override_admin_100g},
    {PplmReg::fec_override_cap_50g_1x, PplmReg::fec_override_admin_50g_1x, true},
    {PplmReg::fec_override_cap_100g_2x, PplmReg::fec_override_admin_100g_2x, true},
    {PplmReg::fec_override_cap_200g_4x, PplmReg::fec_override_admin_200g_4x, true},
    {PplmReg::fec_override_cap_400g_8x, PplmReg::fec_override_admin_400g_8x, true},
});

std::span<const FecChoice> fec_choices(const PortFeatures& features) {
  return {all_fec_choices.begin(),
          features.has(hw::PcamReg::fec_50G_per_lane_in_pplm)
              ? all_fec_choices.end()
              : std::ranges::find(all_fec_choices, true, &FecChoice::has_50g_lanes)};
}

// No bit leaves the choice to the firmware.
uint32_t fec_bit(rdmadev_fec fec, bool has_50g_lanes) {
  switch (fec) {
    case RDMADEV_FEC_OFF:
      return hw::fec::none;
    case RDMADEV_FEC_BASER:
      return hw::fec::firecode;
    case RDMADEV_FEC_RS:
      return has_50g_lanes ? hw::fec::rs_544_514 : hw::fec::rs_528_514;
    case RDMADEV_FEC_LLRS:
      return hw::fec::llrs_272_257_1;
    default:
      return 0;
  }
}

rdmadev_fec fec_of(uint32_t bits) {
  for (const auto fec : {RDMADEV_FEC_OFF, RDMADEV_FEC_BASER, RDMADEV_FEC_RS, RDMADEV_FEC_LLRS}) {
    if ((bits & (fec_bit(fec, false) | fec_bit(fec, true))) != 0) {
      return fec;
    }
  }
  return RDMADEV_FEC_AUTO;
}

}  // namespace

Result<> describe_fec(Firmware& firmware, const PortFeatures& features,
                      rdmadev_ethernet_info& info) {
  if (!features.has(hw::PcamReg::pplm)) {
    return {};
  }
  if (const auto link = RDMADEV_TRY(
          read_register_if_allowed(firmware, hw::RegisterId::pplm, for_port<PplmReg>()))) {
    uint32_t chosen = 0;
    for (const FecChoice& choice : fec_choices(features)) {
      chosen |= link->view().get(choice.chosen);
    }
    info.known |= RDMADEV_ETHERNET_FEC;
    info.fec = fec_of(chosen);
    info.active_fec = fec_of(link->view().get(PplmReg::fec_mode_active));
  }
  return {};
}

// As under Linux's mlx5e_set_fec_mode(), the link modes that lack this code choose for themselves.
Result<> plan_fec(Firmware& firmware, const PortFeatures& features,
                  const EthernetSettings& settings, PortChanges& changes) {
  if (!settings.fec) {
    return {};
  }
  if (!features.has(hw::PcamReg::pplm)) {
    return fail(EOPNOTSUPP, "fec= needs the register PPLM, which the firmware lacks: update it");
  }
  auto link = RDMADEV_TRY(read_register(firmware, hw::RegisterId::pplm, for_port<PplmReg>()));
  bool is_offered = settings.fec == RDMADEV_FEC_AUTO;
  bool differs = false;
  for (const FecChoice& choice : fec_choices(features)) {
    const uint32_t bit =
        fec_bit(*settings.fec, choice.has_50g_lanes) & link.view().get(choice.offered);
    is_offered = is_offered || bit != 0;
    differs = differs || bit != link.view().get(choice.chosen);
    link.view().set(choice.chosen, bit);
  }
  if (!is_offered) {
    return fail(EOPNOTSUPP, "the port offers the code that fec= names at none of its speeds");
  }
  if (differs) {
    link.view().set(PplmReg::local_port, port_number);
    changes.add("fec", hw::RegisterId::pplm, link);
    changes.restarts_link = true;
  }
  return {};
}

}  // namespace rdmadev::mlx5
