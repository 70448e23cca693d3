#include "pmd/mlx4/driver/management.hpp"

#include "lib/wire/mad.hpp"

namespace rdmadev::mlx4 {
namespace {

using wire::MadHeader;
using wire::PortInfo;

bool is_subnet_setting(const MadBytes& mad) {
  const ConstView<MadHeader> header{mad.data()};
  return wire::mad_class::is_subnet(header.get(MadHeader::mgmt_class)) &&
         header.get(MadHeader::method) == wire::mad_method::set;
}

ConstView<PortInfo> port_info_in(const MadBytes& mad) {
  return ConstView<PortInfo>{ConstView<wire::Smp>{mad.data()}.at(wire::Smp::data).data()};
}

}  // namespace

// A QP computes the ICRC of one version of RoCE, and QP1 that of v1.
Result<std::unique_ptr<MadChannel>> ManagementPort::open_channel() {
  return open_qp_channel(adapter_.device, {.has_qp0 = !adapter_.port.is_ethernet(),
                                           .qp1_only_receives = adapter_.port.is_roce_v2(),
                                           .port_number = adapter_.port.number()});
}

Result<rdmadev_subnet_info> ManagementPort::query_subnet() {
  using wire::NodeInfo;
  constexpr unsigned extended_speed_shift = 4;
  const auto node = RDMADEV_TRY(adapter_.port.get<NodeInfo>(wire::SubnetAttribute::node_info));
  const auto record = RDMADEV_TRY(adapter_.port.port_info());
  const auto port = record.view();
  const uint32_t extended_speed = port.get(PortInfo::extended_speed_active) << extended_speed_shift;
  return rdmadev_subnet_info{
      .capability_mask = port.get(PortInfo::capability_mask),
      .port_guid = node.view().get(NodeInfo::port_guid),
      .system_image_guid = node.view().get(NodeInfo::system_image_guid),
      .lid = port.get<uint16_t>(PortInfo::lid),
      .sm_lid = port.get<uint16_t>(PortInfo::sm_lid),
      .state = port.get<uint8_t>(PortInfo::state),
      .phys_state = port.get<uint8_t>(PortInfo::phys_state),
      .lmc = port.get<uint8_t>(PortInfo::lmc),
      .sm_sl = port.get<uint8_t>(PortInfo::sm_sl),
      .subnet_timeout = port.get<uint8_t>(PortInfo::subnet_timeout),
      .active_width = port.get<uint8_t>(PortInfo::width_active),
      .active_speed = static_cast<uint8_t>(extended_speed != 0 ? extended_speed
                                                               : port.get(PortInfo::speed_active)),
      .pkey_count = static_cast<uint32_t>(adapter_.port.pkeys().size())};
}

// The command sets the whole mask, and says nothing of the bits that the firmware ignores.
Result<> ManagementPort::change_capabilities(uint32_t set, uint32_t clear) {
  Port& port = adapter_.port;
  const uint32_t before = RDMADEV_TRY(port.port_info()).view().get(PortInfo::capability_mask);
  const uint32_t wanted = (before | set) & ~clear;
  RDMADEV_TRY(port.set_capabilities(wanted));
  if (const uint32_t fixed =
          wanted ^ RDMADEV_TRY(port.port_info()).view().get(PortInfo::capability_mask)) {
    RDMADEV_TRY(port.set_capabilities(before));
    return fail(EINVAL, "the firmware does not let capabilities {:#x} be changed", fixed);
  }
  return {};
}

Result<std::unique_ptr<Job>> ManagementPort::start_relay(MadBytes& mad,
                                                         const rdmadev_mad_address& source) {
  using hw::MadIfcIn;
  const uint16_t old_lid = is_subnet_setting(mad) ? RDMADEV_TRY(adapter_.port.query()).lid : 0;
  // The firmware names the sender in the trap that a wrong key causes.
  Record<MadIfcIn> request;
  store(request.view().at(MadIfcIn::mad).data(), mad);
  request.view()
      .set(MadIfcIn::my_qpn,
           !wire::mad_class::is_subnet(ConstView<MadHeader>{mad.data()}.get(MadHeader::mgmt_class)))
      .set(MadIfcIn::rqpn, source.qp_num)
      .set(MadIfcIn::sl, source.path.sl)
      .set(MadIfcIn::path_bits, source.path_bits)
      .set(MadIfcIn::pkey_index, source.pkey_index);
  return adapter_.firmware.start(
      {.opcode = hw::Opcode::mad_ifc,
       .modifier = uint32_t{source.path.dlid} << 16 | adapter_.port.number(),
       .op_modifier = hw::mad_ifc::with_source,
       .input = mailbox_of(request),
       .output_size = mad.size()},
      [this, &mad, old_lid](const Reply& reply) {
        const MadBytes asked = std::exchange(mad, load<MadBytes>(reply.output.data()));
        if (is_subnet_setting(asked)) {
          note_setting(asked, mad, old_lid);
        }
      });
}

// Not every firmware has events for these, but all of them pass through here.
void ManagementPort::note_setting(const MadBytes& request, const MadBytes& answer,
                                  uint16_t old_lid) {
  using enum wire::SubnetAttribute;
  const ConstView<MadHeader> header{answer.data()};
  const auto attribute = header.get<wire::SubnetAttribute>(MadHeader::attribute);
  if ((header.get(MadHeader::status) & ~wire::mad_status::returning) != 0 ||
      (attribute != port_info && attribute != pkey_table && attribute != guid_info)) {
    return;
  }
  Port& port = adapter_.port;
  const reserve::Vector<uint16_t> old_pkeys{port.pkeys().begin(), port.pkeys().end()};
  const wire::Gid old_gid = port.own().gids[0];
  // On failure the old tables serve until the next change.
  (void)catch_bad_alloc([&] { return port.read_subnet_tables(); });
  ++changes;
  for (const auto& [happened, event] :
       {std::pair{attribute == port_info && port_info_in(answer).get(PortInfo::lid) != old_lid,
                  RDMADEV_EVENT_LID_CHANGE},
        {attribute == port_info && port_info_in(request).get<bool>(PortInfo::client_reregister),
         RDMADEV_EVENT_CLIENT_REREGISTER},
        {!std::ranges::equal(port.pkeys(), old_pkeys), RDMADEV_EVENT_PKEY_CHANGE},
        {attribute == guid_info || port.own().gids[0] != old_gid, RDMADEV_EVENT_GID_CHANGE}}) {
    if (happened) {
      report(event);
    }
  }
}

void ManagementPort::report(rdmadev_event_type event) {
  ++changes;
  adapter_.device.report(event);
}

}  // namespace rdmadev::mlx4
