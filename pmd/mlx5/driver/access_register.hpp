// Reads and writes the registers that ACCESS_REG reaches.
#pragma once

#include "pmd/mlx5/driver/firmware.hpp"
#include "pmd/mlx5/hw/access_register.hpp"

namespace rdmadev::mlx5 {

template <class Register>
Command register_command(hw::RegisterId id, hw::AccessRegisterOpMod op_mod,
                         const Record<Register>& value) {
  using In = hw::AccessRegisterIn;
  Command command = Command::make<In, hw::AccessRegisterOut>(
      hw::Opcode::access_reg, Register::size_bytes, Register::size_bytes);
  command.in<In>().set(In::op_mod, op_mod).set(In::register_id, id);
  std::ranges::copy(value.view().bytes(), command.in<Register>(In::size_bytes).bytes().begin());
  return command;
}

// `index` has the fields that say what to read, such as the port.
template <class Register>
Result<Record<Register>> read_register(Firmware& firmware, hw::RegisterId id,
                                       const Record<Register>& index) {
  const Command reply =
      RDMADEV_TRY(firmware.run(register_command(id, hw::AccessRegisterOpMod::read, index)));
  return Record<Register>{reply.out<Register>(hw::AccessRegisterOut::size_bytes)};
}

// Empty if the firmware declines, as it may for a virtual function.
template <class Register>
Result<std::optional<Record<Register>>> read_register_if_allowed(Firmware& firmware,
                                                                 hw::RegisterId id,
                                                                 const Record<Register>& index) {
  const std::optional<Command> reply =
      RDMADEV_TRY(firmware.attempt(register_command(id, hw::AccessRegisterOpMod::read, index)));
  if (!reply) {
    return std::nullopt;
  }
  return Record<Register>{reply->out<Register>(hw::AccessRegisterOut::size_bytes)};
}

// For a register that belongs to the physical function. A virtual function goes on without.
template <class Register>
Result<> write_register_if_allowed(Firmware& firmware, hw::RegisterId id,
                                   const Record<Register>& value) {
  RDMADEV_TRY(firmware.attempt(register_command(id, hw::AccessRegisterOpMod::write, value)));
  return {};
}

}  // namespace rdmadev::mlx5
