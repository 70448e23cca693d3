// The InfiniBand side of a vport. It is active from the start, as if a subnet manager had been by.
#include "pmd/mlx5/emu/vport.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using hw::CommandStatus;
using hw::HcaVportContext;

// The sizes that a gid_table_size and a pkey_table_size of 0 stand for.
constexpr uint32_t gid_table_size = 8;
constexpr uint32_t pkey_table_size = 128;
constexpr uint32_t whole_table = 0xffff;
constexpr uint16_t default_pkey = 0xffff;

// As in the specification's PortInfo.
constexpr uint32_t port_down = 1;
constexpr uint32_t port_active = 4;
constexpr uint32_t physical_polling = 2;
constexpr uint32_t physical_disabled = 3;
constexpr uint32_t physical_link_up = 5;
constexpr uint32_t subnet_timeout = 18;
// The capabilities that software announces: SM, CM, SNMP, device management and vendor classes.
constexpr uint32_t settable_capabilities = 1 << 1 | 1 << 16 | 1 << 17 | 1 << 19 | 1 << 20;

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
  const uint32_t state = port_.link_up() ? port_active : port_down;
  const uint32_t without_link = port_.enabled() ? physical_polling : physical_disabled;
  call.out.at(hw::QueryHcaVportContextOut::hca_vport_context)
      .set(HcaVportContext::port_physical_state, port_.link_up() ? physical_link_up : without_link)
      .set(HcaVportContext::port_state, state)
      .set(HcaVportContext::vport_state, state)
      .set(HcaVportContext::system_image_guid, port_.guid())
      .set(HcaVportContext::port_guid, port_.guid())
      .set(HcaVportContext::node_guid, port_.guid())
      .set(HcaVportContext::cap_mask1, settings_.capability_mask)
      .set(HcaVportContext::cap_mask1_field_select, settable_capabilities)
      .set(HcaVportContext::lid, port_.lid())
      .set(HcaVportContext::subnet_timeout, subnet_timeout)
      .set(HcaVportContext::qkey_violation_counter, port_.counters().bad_qkey)
      .set(HcaVportContext::pkey_violation_counter, port_.counters().bad_pkey);
  return {};
}

Outcome<> Vport::modify_hca_context(const Call<hw::ModifyHcaVportContextIn>& call) {
  RDMADEV_TRY(check_own(call.in));
  const auto context = call.in.at(hw::ModifyHcaVportContextIn::hca_vport_context);
  const uint32_t selected = context.get(HcaVportContext::cap_mask1_field_select);
  if (context.get(HcaVportContext::field_select) != 0 || (selected & ~settable_capabilities) != 0) {
    return refuse(CommandStatus::bad_parameter, "only capabilities {:#x} of the port can be set",
                  settable_capabilities);
  }
  settings_.capability_mask &= ~selected;
  settings_.capability_mask |= context.get(HcaVportContext::cap_mask1) & selected;
  return {};
}

Outcome<> Vport::query_gid(const Call<hw::QueryHcaVportGidIn, hw::QueryHcaVportGidOut>& call) {
  RDMADEV_TRY(check_own(call.in));
  const Range range =
      RDMADEV_TRY(entries_asked(call.in.get(hw::QueryHcaVportGidIn::gid_index), gid_table_size,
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
  const Range range =
      RDMADEV_TRY(entries_asked(call.in.get(hw::QueryHcaVportPkeyIn::pkey_index), pkey_table_size,
                                call.out_tail.size() / hw::Pkey::size_bytes));
  if (range.first == 0) {
    call.out.at(hw::QueryHcaVportPkeyOut::pkey).set(hw::Pkey::pkey, default_pkey);
  }
  return {};
}

}  // namespace rdmadev::mlx5::emu
