// Reads and writes the registers that ACCESS_REG reaches.
#pragma once

#include "pmd/mlx5/driver/firmware.hpp"
#include "pmd/mlx5/hw/access_register.hpp"

namespace rdmadev::mlx5 {

// Returns the register as the firmware has it afterwards.
template <class Register>
Result<Record<Register>> access_register(Firmware& firmware, hw::RegisterId id,
                                         hw::AccessRegisterOpMod op_mod,
                                         const Record<Register>& value) {
  using In = hw::AccessRegisterIn;
  using Out = hw::AccessRegisterOut;
  Command command =
      Command::make<In, Out>(hw::Opcode::access_reg, Register::size_bytes, Register::size_bytes);
  command.in<In>().set(In::op_mod, op_mod).set(In::register_id, id);
  std::ranges::copy(value.view().bytes(), command.in<Register>(In::size_bytes).bytes().begin());
  const Command reply = RDMADEV_TRY(firmware.run(std::move(command)));
  return Record<Register>{reply.out<Register>(Out::size_bytes)};
}

}  // namespace rdmadev::mlx5
