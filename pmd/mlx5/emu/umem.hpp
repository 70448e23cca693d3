// Memory that a DEVX program registers under a number. Nothing can be placed in it yet: queues and
// keys bring their own page lists.
#pragma once

#include "pmd/mlx5/emu/object_table.hpp"

namespace rdmadev::mlx5::emu {

struct UserMemory : Object {
  using Object::Object;
};

void add_umem_commands(CommandTable& commands, ObjectTable<UserMemory>& table);

}  // namespace rdmadev::mlx5::emu
