// A counter set, which QPs and RQs name in their contexts.
#pragma once

#include "lib/emu/port.hpp"
#include "pmd/mlx5/emu/command_table.hpp"
#include "pmd/mlx5/emu/object_table.hpp"

namespace rdmadev::mlx5::emu {

// The number 0 stands for no set.
inline constexpr uint32_t queue_counter_limit = 256;

// Each engine counts apart from the others.
using RdmaCounts = std::array<rdmadev::emu::QpCounters, rdmadev::emu::Engines::most>;

struct QueueCounter : Object {
  using Object::Object;

  uint32_t out_of_buffer = 0;  // of RQs
  // Shared with the QPs, since Linux frees a set before it destroys the last of them.
  std::shared_ptr<RdmaCounts> rdma = std::make_shared<RdmaCounts>();
};

void add_counter_commands(CommandTable& commands, ObjectTable<QueueCounter>& sets);

}  // namespace rdmadev::mlx5::emu
