// What an InfiniBand port tells its subnet manager, and what that has set.
#include "lib/wire/mad.hpp"
#include "pmd/mlx4/driver/port.hpp"

namespace rdmadev::mlx4 {

using hw::Opcode;
using hw::QueryPortOut;
using wire::PortInfo;
using wire::SubnetAttribute;

Result<std::array<std::byte, 64>> Port::get_data(SubnetAttribute attribute, uint32_t modifier) {
  using wire::MadHeader;
  Mailbox request(wire::mad_size);
  View<MadHeader>{request.data()}
      .set(MadHeader::base_version, 1)
      .set(MadHeader::mgmt_class, wire::mad_class::subnet)
      .set(MadHeader::class_version, 1)
      .set(MadHeader::method, wire::mad_method::get)
      .set(MadHeader::attribute, attribute)
      .set(MadHeader::modifier, modifier);
  const auto reply = RDMADEV_TRY(firmware_.query<wire::Smp>(
      {.opcode = Opcode::mad_ifc,
       .modifier = number_,
       .op_modifier = hw::mad_ifc::ignore_mkey | hw::mad_ifc::ignore_bkey,
       .input = std::move(request)}));
  if (const uint32_t status =
          ConstView<MadHeader>{reply.view().bytes().data()}.get(MadHeader::status)) {
    return fail(EIO, "the firmware answered a query for its {} with status {:#x}",
                name_of(attribute), status);
  }
  return load<std::array<std::byte, 64>>(reply.view().at(wire::Smp::data).data());
}

// With one virtual lane, a header needs no table from service levels to lanes.
Result<> Port::set_capabilities(uint32_t mask, bool first_time) {
  using hw::SetPortIb;
  Record<SetPortIb> request;
  request.view().set(SetPortIb::capability_mask, mask);
  if (first_time) {
    request.view()
        .set(SetPortIb::change_mtu_cap, true)
        .set(SetPortIb::mtu_cap, limits_.view().get(QueryPortOut::ib_mtu))
        .set(SetPortIb::change_vl_cap, true)
        .set(SetPortIb::vl_cap, 1);
  }
  return firmware_.execute({.opcode = Opcode::set_port,
                            .modifier = number_,
                            .op_modifier = hw::set_port_ib,
                            .input = mailbox_of(request)});
}

Result<> Port::read_subnet_tables() {
  constexpr size_t pkeys_per_block = 32;
  std::array<std::byte, 64> block{};
  for (size_t index = 0; index < pkeys_.size(); ++index) {
    if (index % pkeys_per_block == 0) {
      block = RDMADEV_TRY(get_data(SubnetAttribute::pkey_table, index / pkeys_per_block));
    }
    pkeys_[index] = load<Be16>(&block[index % pkeys_per_block * sizeof(Be16)]);
  }
  const Be64 prefix = RDMADEV_TRY(port_info()).view().get(PortInfo::gid_prefix);
  block = RDMADEV_TRY(get_data(SubnetAttribute::guid_info, 0));
  own_.gids[0] = std::bit_cast<wire::Gid>(std::array{prefix, load<Be64>(block.data())});
  return {};
}

}  // namespace rdmadev::mlx4
