#include "pmd/mlx5/driver/priorities.hpp"

namespace rdmadev::mlx5 {
namespace {

using hw::PfccReg;
using hw::QpdpmReg;
using hw::QptsReg;

uint16_t dscp_entry(ConstView<QpdpmReg> table, unsigned dscp) {
  return load<Be16>(&table.at(QpdpmReg::dscp)[dscp * sizeof(Be16)]);
}

Result<> plan_dscp_map(Firmware& firmware, const EthernetSettings& settings, PortChanges& changes) {
  auto table = RDMADEV_TRY(read_register(firmware, hw::RegisterId::qpdpm, for_port<QpdpmReg>()));
  bool differs = false;
  for (unsigned dscp = 0; dscp < dscp_count; ++dscp) {
    const std::optional<uint8_t> wanted = settings.dscp_map[dscp];
    if (wanted && *wanted != (dscp_entry(table.view(), dscp) & hw::dscp_entry_priority)) {
      store(&table.view().at(QpdpmReg::dscp)[dscp * sizeof(Be16)],
            Be16{static_cast<uint16_t>(hw::dscp_entry_enable | *wanted)});
      differs = true;
    }
  }
  if (differs) {
    table.view().set(QpdpmReg::local_port, port_number);
    changes.add("dscp_map", hw::RegisterId::qpdpm, table);
  }
  return {};
}

}  // namespace

Result<std::optional<Record<PfccReg>>> read_flow_control(Firmware& firmware) {
  return read_register_if_allowed(firmware, hw::RegisterId::pfcc, for_port<PfccReg>());
}

Result<DscpMap> read_dscp_map(Firmware& firmware, const PortFeatures& features) {
  DscpMap map = default_dscp_map;
  if (!features.can_trust_dscp()) {
    return map;
  }
  const auto table =
      RDMADEV_TRY(read_register_if_allowed(firmware, hw::RegisterId::qpdpm, for_port<QpdpmReg>()));
  for (unsigned dscp = 0; table && dscp < dscp_count; ++dscp) {
    map[dscp] = (dscp_entry(table->view(), dscp) & hw::dscp_entry_priority) % ethernet_priorities;
  }
  return map;
}

Result<> describe_priorities(Firmware& firmware, const PortFeatures& features,
                             rdmadev_ethernet_info& info) {
  if (const auto flow = RDMADEV_TRY(read_flow_control(firmware))) {
    info.known |= RDMADEV_ETHERNET_FLOW_CONTROL;
    info.pfc_rx = flow->view().get(PfccReg::pfcrx);
    info.pfc_tx = flow->view().get(PfccReg::pfctx);
    info.pause_rx = flow->view().get(PfccReg::pprx);
    info.pause_tx = flow->view().get(PfccReg::pptx);
  }
  if (!features.can_trust_dscp()) {
    return {};
  }
  if (const auto trust = RDMADEV_TRY(
          read_register_if_allowed(firmware, hw::RegisterId::qpts, for_port<QptsReg>()))) {
    info.known |= RDMADEV_ETHERNET_TRUST;
    info.trust = trust->view().get<hw::TrustState>(QptsReg::trust_state) == hw::TrustState::dscp
                     ? RDMADEV_TRUST_DSCP
                     : RDMADEV_TRUST_PCP;
  }
  return {};
}

// As Linux's mlx5e_dcbnl_ieee_setpfc(). The write leaves pptx and pprx clear, which ends global
// pause. The firmware sizes the receive buffers, as under Linux until its user sizes them by hand.
Result<> plan_pfc(Firmware& firmware, const EthernetSettings& settings, PortChanges& changes) {
  if (!settings.pfc) {
    return {};
  }
  const auto now = RDMADEV_TRY(read_register(firmware, hw::RegisterId::pfcc, for_port<PfccReg>()));
  if (now.view().get(PfccReg::pfctx) != settings.pfc ||
      now.view().get(PfccReg::pfcrx) != settings.pfc) {
    auto wanted = for_port<PfccReg>();
    wanted.view()
        .set(PfccReg::prio_mask_tx, UINT8_MAX)
        .set(PfccReg::prio_mask_rx, UINT8_MAX)
        .set(PfccReg::pfctx, *settings.pfc)
        .set(PfccReg::pfcrx, *settings.pfc);
    changes.add("pfc", hw::RegisterId::pfcc, wanted);
    changes.restarts_link = true;
  }
  return {};
}

Result<> plan_trust(Firmware& firmware, const PortFeatures& features,
                    const EthernetSettings& settings, PortChanges& changes) {
  const bool has_map =
      std::ranges::any_of(settings.dscp_map, [](const auto& entry) { return entry.has_value(); });
  if (!features.can_trust_dscp()) {
    if (has_map || settings.trust == RDMADEV_TRUST_DSCP) {
      return fail(EOPNOTSUPP,
                  "{} needs the registers QPTS and QPDPM, which the firmware lacks: update it, or "
                  "carry the priority in a VLAN tag",
                  has_map ? "dscp_map=" : "trust=dscp");
    }
    return {};
  }
  if (settings.trust) {
    const auto state =
        settings.trust == RDMADEV_TRUST_DSCP ? hw::TrustState::dscp : hw::TrustState::pcp;
    auto trust = for_port<QptsReg>();
    const auto now = RDMADEV_TRY(read_register(firmware, hw::RegisterId::qpts, trust));
    if (now.view().get<hw::TrustState>(QptsReg::trust_state) != state) {
      trust.view().set(QptsReg::trust_state, state);
      changes.add("trust", hw::RegisterId::qpts, trust);
    }
  }
  return has_map ? plan_dscp_map(firmware, settings, changes) : Result<>{};
}

}  // namespace rdmadev::mlx5
