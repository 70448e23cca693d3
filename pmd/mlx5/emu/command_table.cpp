#include "pmd/mlx5/emu/command_table.hpp"

namespace rdmadev::mlx5::emu {

const CommandTable::Handler* CommandTable::find(hw::Opcode opcode) const {
  const auto found = handlers_.find(opcode);
  return found == handlers_.end() ? nullptr : &found->second;
}

void CommandTable::insert(hw::Opcode opcode, Handler handler) {
  handlers_.insert_or_assign(opcode, std::move(handler));
}

}  // namespace rdmadev::mlx5::emu
