#include "pmd/mlx5/driver/nic_vport.hpp"

namespace rdmadev::mlx5 {

Result<Record<hw::NicVportContext>> query_nic_vport(Firmware& firmware) {
  using Out = hw::QueryNicVportContextOut;
  const Command reply = RDMADEV_TRY(firmware.run(
      Command::make<hw::QueryNicVportContextIn, Out>(hw::Opcode::query_nic_vport_context)));
  return Record<hw::NicVportContext>{reply.out<Out>().at(Out::nic_vport_context)};
}

Result<> set_allowed_list(Firmware& firmware, hw::AllowedListType type,
                          const std::vector<uint64_t>& entries) {
  using In = hw::ModifyNicVportContextIn;
  using Context = hw::NicVportContext;
  Command command =
      Command::make<In>(hw::Opcode::modify_nic_vport_context, entries.size() * sizeof(uint64_t));
  command.in<In>().at(In::field_select).set(hw::ModifyNicVportFieldSelect::addresses_list, true);
  const auto context = command.in<In>()
                           .at(In::nic_vport_context)
                           .set(Context::allowed_list_type, type)
                           .set(Context::allowed_list_size, entries.size());
  for (size_t index = 0; index < entries.size(); ++index) {
    context.set(Context::current_uc_mac_address[index], entries[index]);
  }
  return firmware.execute(std::move(command));
}

}  // namespace rdmadev::mlx5
