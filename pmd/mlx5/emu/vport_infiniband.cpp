// The InfiniBand side of a vport.
#include "pmd/mlx5/emu/vport.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using hw::CommandStatus;
using hw::HcaVportContext;
using rdmadev::emu::SubnetAgent;
using wire::PortInfo;

constexpr uint32_t whole_table = 0xffff;

struct Range {
  uint32_t first;
  uint32_t count;
};

Outcome<Range> entries_asked(uint32_t index, uint32_t table_size, size_t room) {
  if (index != whole_table && index >= table_size) {
    return refuse(CommandStatus::bad_index, "a table of {} has no entry {}", table_size, index);
  }
  const Range range = index == whole_table ? Range{0, table_size} : Range{index, 1};
  if (room < range.count) {
    return refuse(CommandStatus::bad_output_length, "the reply has room for {} of {} entries", room,
                  range.count);
  }
  return range;
}

}  // namespace

Outcome<> Vport::query_hca_context(
    const Call<hw::QueryHcaVportContextIn, hw::QueryHcaVportContextOut>& call) {
  RDMADEV_TRY(check_own(call.in));
  const Record<PortInfo> record = subnet_agent_.port_info();
  const auto info = record.view();
  const uint32_t state = info.get(PortInfo::state);
  // No subnet manager reaches a function that has no QP0, so its model says where one is.
  const auto model = model_.hca_vport.view();
  const bool has_smi = model.get<bool>(HcaVportContext::has_smi);
  const uint32_t sm_lid = has_smi ? info.get(PortInfo::sm_lid) : model.get(HcaVportContext::sm_lid);
  call.out.at(hw::QueryHcaVportContextOut::hca_vport_context)
      .set(HcaVportContext::has_smi, has_smi)
      .set(HcaVportContext::grh_required, requires_grh())
      .set(HcaVportContext::port_physical_state, info.get(PortInfo::phys_state))
      .set(HcaVportContext::port_state, state)
      .set(HcaVportContext::vport_state, state)
      .set(HcaVportContext::system_image_guid, port_.guid())
      .set(HcaVportContext::port_guid, port_.guid())
      .set(HcaVportContext::node_guid, port_.guid())
      .set(HcaVportContext::cap_mask1, subnet_agent_.capabilities())
      .set(HcaVportContext::cap_mask1_field_select, SubnetAgent::settable_capabilities)
      .set(HcaVportContext::lid, port_.lid())
      .set(HcaVportContext::lmc, info.get(PortInfo::lmc))
      .set(HcaVportContext::sm_lid, sm_lid)
      .set(HcaVportContext::sm_sl, info.get(PortInfo::sm_sl))
      .set(HcaVportContext::subnet_timeout, info.get(PortInfo::subnet_timeout))
      .set(HcaVportContext::qkey_violation_counter, port_.counters().bad_qkey)
      .set(HcaVportContext::pkey_violation_counter, port_.counters().bad_pkey);
  return {};
}

Outcome<> Vport::modify_hca_context(const Call<hw::ModifyHcaVportContextIn>& call) {
  RDMADEV_TRY(check_own(call.in));
  const auto context = call.in.at(hw::ModifyHcaVportContextIn::hca_vport_context);
  const uint32_t selected = context.get(HcaVportContext::cap_mask1_field_select);
  if (context.get(HcaVportContext::field_select) != 0 ||
      (selected & ~SubnetAgent::settable_capabilities) != 0) {
    return refuse(CommandStatus::bad_parameter, "only capabilities {:#x} of the port can be set",
                  SubnetAgent::settable_capabilities);
  }
  subnet_agent_.set_capabilities((subnet_agent_.capabilities() & ~selected) |
                                 (context.get(HcaVportContext::cap_mask1) & selected));
  return {};
}

Outcome<> Vport::query_gid(const Call<hw::QueryHcaVportGidIn, hw::QueryHcaVportGidOut>& call) {
  RDMADEV_TRY(check_own(call.in));
  const Range range = RDMADEV_TRY(entries_asked(call.in.get(hw::QueryHcaVportGidIn::gid_index),
                                                SubnetAgent::guid_table_size,
                                                call.out_tail.size() / sizeof(wire::Gid)));
  for (uint32_t i = 0; i < range.count; ++i) {
    const auto* address = port_.address(range.first + i);
    store(&call.out_tail[i * sizeof(wire::Gid)],
          address != nullptr ? address->gid : wire::link_local_gid(0));
  }
  call.out.set(hw::QueryHcaVportGidOut::gids_num, range.count);
  return {};
}

Outcome<> Vport::query_pkey(const Call<hw::QueryHcaVportPkeyIn, hw::QueryHcaVportPkeyOut>& call) {
  RDMADEV_TRY(check_own(call.in));
  const Range range = RDMADEV_TRY(entries_asked(call.in.get(hw::QueryHcaVportPkeyIn::pkey_index),
                                                SubnetAgent::pkey_table_size,
                                                call.out_tail.size() / hw::Pkey::size_bytes));
  for (uint32_t i = 0; i < range.count; ++i) {
    call.out.at(hw::QueryHcaVportPkeyOut::pkey[i])
        .set(hw::Pkey::pkey, subnet_agent_.pkey(range.first + i));
  }
  return {};
}

Outcome<> Vport::answer_mad(const Call<hw::MadIfcIn, hw::MadIfcOut>& call) {
  if (call.in.get(hw::MadIfcIn::port) != number) {
    return refuse(CommandStatus::bad_parameter, "port is {}, and ports count from 1",
                  call.in.get(hw::MadIfcIn::port));
  }
  if ((call.op_mod & ~(hw::mad_ifc_ignore_m_key | hw::mad_ifc_ignore_b_key)) != 0) {
    return refuse(CommandStatus::bad_operation, "there is no MAD operation {:#x}", call.op_mod);
  }
  const auto mad = call.out.at(hw::MadIfcOut::response_mad_packet).first<wire::mad_size>();
  std::ranges::copy(call.in.at(hw::MadIfcIn::mad), mad.begin());
  if (!subnet_agent_.answer(mad, (call.op_mod & hw::mad_ifc_ignore_m_key) == 0)) {
    return refuse(CommandStatus::bad_parameter, "the SMP has the wrong M_Key");
  }
  return {};
}

}  // namespace rdmadev::mlx5::emu
