#include "pmd/mlx5/driver/management.hpp"

#include "pmd/mlx5/driver/access_register.hpp"

namespace rdmadev::mlx5 {
namespace {

using hw::HcaVportContext;

// PTYS has a bit for each of 1x, 2x, 4x, 8x and 12x. PortInfo added 2x last.
uint8_t port_info_width(uint32_t ptys_width) {
  constexpr uint32_t two_lanes = 2;
  return ptys_width == two_lanes ? 16 : ptys_width > two_lanes ? ptys_width / 2 : ptys_width;
}

}  // namespace

Result<std::unique_ptr<MadChannel>> ManagementPort::open_channel() {
  QpChannelOptions options;
  if (!adapter_.caps.is_ethernet()) {
    const auto lock = adapter_.device.lock();
    // A virtual function has no QP0.
    options.has_qp0 =
        RDMADEV_TRY(adapter_.port.query_infiniband()).view().get<bool>(HcaVportContext::has_smi);
    options.sender_for_each_pkey = true;
  }
  return open_qp_channel(adapter_.device, options);
}

uint32_t ManagementPort::pkey_count() const {
  return 128U << adapter_.caps[hw::CmdHcaCap::pkey_table_size];
}

Result<rdmadev_subnet_info> ManagementPort::query_subnet() {
  using hw::PtysReg;
  auto link = for_port<PtysReg>();
  link.view().set(PtysReg::proto_mask, hw::PtysProtocol::ib);
  link = RDMADEV_TRY(read_register(adapter_.firmware, hw::RegisterId::ptys, link));
  const auto record = RDMADEV_TRY(adapter_.port.query_infiniband());
  const auto context = record.view();
  return rdmadev_subnet_info{
      .capability_mask = context.get(HcaVportContext::cap_mask1),
      .port_guid = context.get(HcaVportContext::port_guid),
      .system_image_guid = context.get(HcaVportContext::system_image_guid),
      .lid = context.get<uint16_t>(HcaVportContext::lid),
      .sm_lid = context.get<uint16_t>(HcaVportContext::sm_lid),
      .state = context.get<uint8_t>(HcaVportContext::vport_state),
      .phys_state = context.get<uint8_t>(HcaVportContext::port_physical_state),
      .lmc = context.get<uint8_t>(HcaVportContext::lmc),
      .sm_sl = context.get<uint8_t>(HcaVportContext::sm_sl),
      .subnet_timeout = context.get<uint8_t>(HcaVportContext::subnet_timeout),
      .active_width = port_info_width(link.view().get(PtysReg::ib_link_width_oper)),
      .active_speed = link.view().get<uint8_t>(PtysReg::ib_proto_oper),
      .grh_required = context.get<uint8_t>(HcaVportContext::grh_required),
      .pkey_count = pkey_count()};
}

Result<std::vector<uint16_t>> ManagementPort::query_pkeys() {
  using In = hw::QueryHcaVportPkeyIn;
  using Out = hw::QueryHcaVportPkeyOut;
  std::vector<uint16_t> pkeys(pkey_count());
  Command command = Command::make<In, Out>(hw::Opcode::query_hca_vport_pkey, 0,
                                           pkeys.size() * hw::Pkey::size_bytes);
  command.in<In>().set(In::pkey_index, In::pkey_index.max());
  const Command reply = RDMADEV_TRY(adapter_.firmware.run(std::move(command)));
  for (size_t index = 0; index < pkeys.size(); ++index) {
    pkeys[index] = reply.out<Out>().at(Out::pkey[index]).get(hw::Pkey::pkey);
  }
  return pkeys;
}

Result<> ManagementPort::change_capabilities(uint32_t set, uint32_t clear) {
  using In = hw::ModifyHcaVportContextIn;
  const uint32_t changeable = RDMADEV_TRY(adapter_.port.query_infiniband())
                                  .view()
                                  .get(HcaVportContext::cap_mask1_field_select);
  if (const uint32_t fixed = (set | clear) & ~changeable) {
    return fail(EINVAL, "the firmware does not let capabilities {:#x} be changed", fixed);
  }
  Command command = Command::make<In>(hw::Opcode::modify_hca_vport_context);
  command.in<In>()
      .at(In::hca_vport_context)
      .set(HcaVportContext::cap_mask1, set)
      .set(HcaVportContext::cap_mask1_field_select, set | clear);
  return adapter_.firmware.execute(std::move(command));
}

Result<std::unique_ptr<Job>> ManagementPort::start_relay(MadBytes& mad,
                                                         const rdmadev_mad_address& /*source*/) {
  using In = hw::MadIfcIn;
  using Out = hw::MadIfcOut;
  Command command = Command::naming<Out>(hw::Opcode::mad_ifc, In::port, port_number);
  store(command.in<In>().at(In::mad).data(), mad);
  return adapter_.firmware.start(std::move(command), [&mad](const Command& done) {
    mad = load<MadBytes>(done.out<Out>().at(Out::response_mad_packet).data());
  });
}

void ManagementPort::report(hw::PortChangeSubtype change) {
  using enum hw::PortChangeSubtype;
  constexpr std::pair<hw::PortChangeSubtype, rdmadev_event_type> events[] = {
      {active, RDMADEV_EVENT_PORT_ACTIVE},
      {down, RDMADEV_EVENT_PORT_ERR},
      {initialized, RDMADEV_EVENT_PORT_ERR},
      {lid, RDMADEV_EVENT_LID_CHANGE},
      {pkey, RDMADEV_EVENT_PKEY_CHANGE},
      {guid, RDMADEV_EVENT_GID_CHANGE},
      {client_rereg, RDMADEV_EVENT_CLIENT_REREGISTER}};
  ++changes;
  for (const auto& [known, event] : events) {
    if (known == change) {
      adapter_.device.report(event);
    }
  }
}

}  // namespace rdmadev::mlx5
