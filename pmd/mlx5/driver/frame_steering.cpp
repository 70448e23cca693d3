#include "pmd/mlx5/driver/frame_steering.hpp"

#include <netinet/in.h>

#include "pmd/mlx5/driver/nic_vport.hpp"
#include "pmd/mlx5/hw/ethernet.hpp"
#include "pmd/mlx5/hw/flow_table.hpp"

namespace rdmadev::mlx5 {
namespace {

struct FlowMatch {
  uint16_t ethertype;
  uint8_t ip_protocol;

  void write(View<hw::FteMatchParam> to) const {
    to.at(hw::FteMatchParam::outer_headers)
        .set(hw::FteMatchSetLyr24::ethertype, ethertype)
        .set(hw::FteMatchSetLyr24::ip_protocol, ip_protocol);
  }
};

// The card matches the type that follows a VLAN tag.
constexpr std::array<FlowMatch, 1> arp_flows{{{0x0806, 0}}};
constexpr std::array<FlowMatch, 2> icmp_flows{{{0x0800, IPPROTO_ICMP}, {0x86dd, IPPROTO_ICMPV6}}};
constexpr uint32_t log_flow_table_size = 2;

class FlowTable {
 public:
  FlowTable(CommandStack& objects, uint32_t id, uint32_t tir)
      : objects_(objects), id_(id), tir_(tir) {}

  template <class In, class Out = hw::MboxOut>
  Command command(hw::Opcode opcode, size_t extra = 0) const {
    Command command = Command::make<In, Out>(opcode, extra);
    command.in<In>().set(In::table_type, hw::flow_table_type_nic_rx).set(In::table_id, id_);
    return command;
  }

  // The entries of a group share a mask.
  Result<> add_group(FlowMatch mask, std::span<const FlowMatch> flows) {
    using In = hw::CreateFlowGroupIn;
    using Out = hw::CreateFlowGroupOut;
    Command creation = command<In, Out>(hw::Opcode::create_flow_group);
    creation.in<In>()
        .set(In::start_flow_index, next_index_)
        .set(In::end_flow_index, next_index_ + flows.size() - 1)
        .set(In::match_criteria_enable, hw::match_outer_headers);
    mask.write(creation.in<In>().at(In::match_criteria));
    const uint32_t group =
        RDMADEV_TRY(objects_.create(std::move(creation), Out::group_id,
                                    command<hw::DestroyFlowGroupIn>(hw::Opcode::destroy_flow_group),
                                    hw::DestroyFlowGroupIn::group_id));
    for (const FlowMatch& flow : flows) {
      RDMADEV_TRY(add_entry(group, flow));
    }
    return {};
  }

 private:
  Result<> add_entry(uint32_t group, FlowMatch flow) {
    using Context = hw::FlowContext;
    using Destination = hw::DestFormatStruct;
    Command entry =
        command<hw::SetFteIn>(hw::Opcode::set_flow_table_entry, Destination::size_bytes);
    const auto context = entry.in<hw::SetFteIn>()
                             .set(hw::SetFteIn::flow_index, next_index_)
                             .at(hw::SetFteIn::flow_context)
                             .set(Context::group_id, group)
                             .set(Context::action, hw::FlowContextAction::fwd_dest)
                             .set(Context::destination_list_size, 1);
    flow.write(context.at(Context::match_value));
    context.at(Context::destination[0])
        .set(Destination::destination_type, hw::FlowDestinationType::tir)
        .set(Destination::destination_id, tir_);

    Command removal = command<hw::DeleteFteIn>(hw::Opcode::delete_flow_table_entry);
    removal.in<hw::DeleteFteIn>().set(hw::DeleteFteIn::flow_index, next_index_++);
    return objects_.execute(std::move(entry), std::move(removal));
  }

  CommandStack& objects_;
  uint32_t id_;
  uint32_t tir_;
  uint32_t next_index_ = 0;
};

}  // namespace

Result<> admit_frames(Adapter& adapter, std::span<const MacAddress> groups) {
  using enum hw::AllowedListType;
  constexpr uint64_t broadcast = 0xffff'ffff'ffff;
  std::vector<uint64_t> multicast{broadcast};
  std::ranges::transform(groups, std::back_inserter(multicast), wire::number_of);
  if (const size_t room = size_t{1} << adapter.caps[hw::CmdHcaCap::log_max_current_mc_list];
      multicast.size() > room) {
    return fail(ENOSPC, "the card can join {} multicast groups, not {}: give fewer IPv6 addresses",
                room, multicast.size());
  }
  RDMADEV_TRY(set_allowed_list(adapter.firmware, mc, multicast));
  // A VLAN's number ends the first half of its entry.
  const uint64_t id = adapter.device.settings().vlan;
  return id == 0 ? Result<>{} : set_allowed_list(adapter.firmware, vlan, {id << 32});
}

Result<> steer_frames(CommandStack& objects, Firmware& firmware, uint32_t transport_domain,
                      uint32_t receive_queue) {
  using hw::Opcode;
  Command tir_creation = Command::make<hw::CreateTirIn, hw::CreateTirOut>(Opcode::create_tir);
  tir_creation.in<hw::CreateTirIn>()
      .at(hw::CreateTirIn::ctx)
      .set(hw::Tirc::disp_type, hw::TircDispType::direct)
      .set(hw::Tirc::inline_rqn, receive_queue)
      .set(hw::Tirc::transport_domain, transport_domain);
  const uint32_t tir = RDMADEV_TRY(
      objects.create(std::move(tir_creation), hw::CreateTirOut::tirn,
                     Command::make<hw::DestroyTirIn>(Opcode::destroy_tir), hw::DestroyTirIn::tirn));

  using In = hw::CreateFlowTableIn;
  using Out = hw::CreateFlowTableOut;
  using Destroy = hw::DestroyFlowTableIn;
  Command creation = Command::make<In, Out>(Opcode::create_flow_table);
  creation.in<In>()
      .set(In::table_type, hw::flow_table_type_nic_rx)
      .at(In::flow_table_context)
      .set(hw::FlowTableContext::log_size, log_flow_table_size);
  const uint32_t id = RDMADEV_TRY(objects.create(
      std::move(creation), Out::table_id,
      Command::naming(Opcode::destroy_flow_table, Destroy::table_type, hw::flow_table_type_nic_rx),
      Destroy::table_id));

  FlowTable table{objects, id, tir};
  RDMADEV_TRY(table.add_group({UINT16_MAX, 0}, arp_flows));
  RDMADEV_TRY(table.add_group({UINT16_MAX, UINT8_MAX}, icmp_flows));
  return firmware.execute(table.command<hw::SetFlowTableRootIn>(Opcode::set_flow_table_root));
}

}  // namespace rdmadev::mlx5
