#include "pmd/mlx5/emu/link_settings.hpp"

#include <bit>

namespace rdmadev::mlx5::emu {
namespace {

using hw::CommandStatus;
using hw::PfccReg;
using hw::PplmReg;
using hw::PtysReg;
using hw::QpdpmReg;
using hw::QptsReg;

// PTYS has these fields once for the older link modes, and once for the extended ones.
struct ModeFields {
  Field<PtysReg> capability, admin, oper;
};

constexpr ModeFields mode_fields(bool extended) {
  return extended ? ModeFields{PtysReg::ext_eth_proto_capability, PtysReg::ext_eth_proto_admin,
                               PtysReg::ext_eth_proto_oper}
                  : ModeFields{PtysReg::eth_proto_capability, PtysReg::eth_proto_admin,
                               PtysReg::eth_proto_oper};
}

// PPLM's fields for a group of link modes, and those of the group that the built-in models have.
struct FecGroup {
  Field<PplmReg> capability, admin;
  uint32_t modes, extended_modes;
};

constexpr auto fec_groups = std::to_array<FecGroup>({
    {PplmReg::fec_override_cap_10g_40g, PplmReg::fec_override_admin_10g_40g, 1 << 12 | 1 << 6,
     1 << 4 | 1 << 5},
    {PplmReg::fec_override_cap_25g, PplmReg::fec_override_admin_25g, 1 << 27, 1 << 6},
    {PplmReg::fec_override_cap_50g, PplmReg::fec_override_admin_50g, 1 << 30, 1 << 7},
    {PplmReg::fec_override_cap_56g, PplmReg::fec_override_admin_56g, 0, 0},
    {PplmReg::fec_override_cap_100g, PplmReg::fec_override_admin_100g, 1 << 20, 1 << 9},
    {PplmReg::fec_override_cap_50g_1x, PplmReg::fec_override_admin_50g_1x, 0, 1 << 8},
    {PplmReg::fec_override_cap_100g_2x, PplmReg::fec_override_admin_100g_2x, 0, 1 << 10},
    {PplmReg::fec_override_cap_200g_4x, PplmReg::fec_override_admin_200g_4x, 0, 1 << 12},
    {PplmReg::fec_override_cap_400g_8x, PplmReg::fec_override_admin_400g_8x, 0, 0},
});

constexpr unsigned priority_count = 8;

}  // namespace

LinkSettings::LinkSettings(const Vport& vport, const Model& model) : vport_(vport), model_(model) {
  flow_control_.view().set(PfccReg::pptx, true).set(PfccReg::pprx, true);
  for (size_t dscp = 0; dscp < dscp_priorities_.size(); ++dscp) {
    dscp_priorities_[dscp] = static_cast<uint16_t>(dscp * priority_count / dscp_priorities_.size());
  }
  for (const ModeFields fields : {mode_fields(false), mode_fields(true)}) {
    const uint32_t modes =
        model.ptys.view().get(fields.capability) | model.ptys.view().get(fields.oper);
    link_modes_.view().set(fields.capability, modes).set(fields.admin, modes);
  }
  for (const FecGroup& group : fec_groups) {
    fec_.view().set(group.capability, model.pplm.view().get(group.capability));
  }
}

Outcome<> LinkSettings::write(ConstView<PfccReg> value) {
  const auto take = [&](Field<PfccReg> global, Field<PfccReg> priorities, Field<PfccReg> mask) {
    const uint32_t kept = flow_control_.view().get(priorities) & ~value.get(mask);
    flow_control_.view()
        .set(global, value.get(global))
        .set(priorities, kept | (value.get(priorities) & value.get(mask)));
  };
  take(PfccReg::pptx, PfccReg::pfctx, PfccReg::prio_mask_tx);
  take(PfccReg::pprx, PfccReg::pfcrx, PfccReg::prio_mask_rx);
  return {};
}

void LinkSettings::read(View<PfccReg> value) const {
  for (const auto field : {PfccReg::pptx, PfccReg::pfctx, PfccReg::pprx, PfccReg::pfcrx}) {
    value.set(field, flow_control_.view().get(field));
  }
}

Outcome<> LinkSettings::write(ConstView<QptsReg> value) {
  const auto state = value.get<hw::TrustState>(QptsReg::trust_state);
  if (name_of(state).empty()) {
    return refuse(CommandStatus::bad_parameter, "trust_state must be PCP or DSCP");
  }
  trust_ = state;
  return {};
}

void LinkSettings::read(View<QptsReg> value) const { value.set(QptsReg::trust_state, trust_); }

Outcome<> LinkSettings::write(ConstView<QpdpmReg> value) {
  auto table = load<decltype(dscp_priorities_)>(value.at(QpdpmReg::dscp).data());
  for (size_t dscp = 0; dscp < table.size(); ++dscp) {
    const uint16_t entry =
        (table[dscp] & hw::dscp_entry_enable) != 0 ? table[dscp] : dscp_priorities_[dscp];
    table[dscp] = static_cast<uint16_t>(entry & hw::dscp_entry_priority);
    if (table[dscp] >= priority_count) {
      return refuse(CommandStatus::bad_parameter, "DSCP {} has a priority above 7", dscp);
    }
  }
  dscp_priorities_ = table;
  return {};
}

void LinkSettings::read(View<QpdpmReg> value) const {
  store(value.at(QpdpmReg::dscp).data(), dscp_priorities_);
}

Outcome<> LinkSettings::write(ConstView<PtysReg> value) {
  const auto own = link_modes_.view();
  if (value.get<hw::PtysProtocol>(PtysReg::proto_mask) != hw::PtysProtocol::en) {
    return refuse(CommandStatus::bad_parameter, "proto_mask must name Ethernet");
  }
  if (value.get(PtysReg::an_disable_admin) > model_.ptys.view().get(PtysReg::an_disable_cap)) {
    return refuse(CommandStatus::bad_parameter, "the port cannot turn autonegotiation off");
  }
  const bool extended = value.get(PtysReg::ext_eth_proto_admin) != 0;
  const ModeFields fields = mode_fields(extended);
  const uint32_t modes = value.get(fields.admin);
  if (modes == 0 || (modes & ~own.get(fields.capability)) != 0 ||
      value.get(mode_fields(!extended).admin) != 0) {
    return refuse(CommandStatus::bad_parameter,
                  "the link modes must be some that the port has, and of one kind");
  }
  own.set(fields.admin, modes)
      .set(mode_fields(!extended).admin, 0)
      .set(PtysReg::an_disable_admin, value.get(PtysReg::an_disable_admin));
  return {};
}

// The far end agrees to anything. Without the model's own mode, the link takes the last that it
// may.
uint32_t LinkSettings::operating_mode(bool extended) const {
  const ModeFields fields = mode_fields(extended);
  const uint32_t allowed = vport_.port().link_up() ? link_modes_.view().get(fields.admin) : 0;
  const uint32_t usual = model_.ptys.view().get(fields.oper);
  return (allowed & usual) != 0 ? allowed & usual : std::bit_floor(allowed);
}

void LinkSettings::read(View<PtysReg> value) const {
  const auto own = link_modes_.view();
  for (const bool extended : {false, true}) {
    const ModeFields fields = mode_fields(extended);
    value.set(fields.capability, own.get(fields.capability))
        .set(fields.admin, own.get(fields.admin))
        .set(fields.oper, operating_mode(extended));
  }
  value.set(PtysReg::an_disable_cap, model_.ptys.view().get(PtysReg::an_disable_cap))
      .set(PtysReg::an_disable_admin, own.get(PtysReg::an_disable_admin));
}

Outcome<> LinkSettings::write(ConstView<PplmReg> value) {
  Record<PplmReg> next = fec_;
  for (const FecGroup& group : fec_groups) {
    const uint32_t code = value.get(group.admin);
    if (std::popcount(code) > 1 || (code & ~fec_.view().get(group.capability)) != 0) {
      return refuse(CommandStatus::bad_parameter,
                    "{:#x} is not one FEC code that its link modes offer", code);
    }
    next.view().set(group.admin, code);
  }
  fec_ = next;
  return {};
}

// Left to itself, the link takes the last code that its mode offers below low-latency RS. The modes
// with 100 Gb/s on a lane are in no group, and always have RS.
void LinkSettings::read(View<PplmReg> value) const {
  uint32_t active = vport_.port().link_up() ? hw::fec::rs_544_514 : 0;
  for (const FecGroup& group : fec_groups) {
    const uint32_t offered = fec_.view().get(group.capability);
    const uint32_t chosen = fec_.view().get(group.admin);
    value.set(group.capability, offered).set(group.admin, chosen);
    if ((operating_mode(false) & group.modes) != 0 ||
        (operating_mode(true) & group.extended_modes) != 0) {
      active = chosen != 0 ? chosen : std::bit_floor(offered & (hw::fec::llrs_272_257_1 - 1));
    }
  }
  value.set(PplmReg::fec_mode_active, active);
}

}  // namespace rdmadev::mlx5::emu
