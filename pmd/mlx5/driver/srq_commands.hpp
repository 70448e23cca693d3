// The four kinds of shared receive queue that the firmware has, behind one interface.
#pragma once

#include "pmd/mlx5/driver/command.hpp"

namespace rdmadev::mlx5 {

struct SrqShape {
  std::span<const DmaRun> memory;
  Iova record;
  uint32_t log_size;
  uint32_t log_wqe_bytes;
  uint32_t pd;
  uint32_t cq;
  uint32_t xrcd;
  uint32_t user_index;
  uint32_t log_tag_list_size;
  bool rendezvous;
};

// Each kind lays out its own page list, since their offset fields differ in width.
struct SrqCommands {
  Result<Command> (*create)(const SrqShape& shape);
  Command (*destroy)(uint32_t number);
  Command (*arm)(uint32_t number, uint32_t limit);
  Command (*query)(uint32_t number);
  uint32_t (*number_in)(const Command& created);
  uint32_t (*limit_in)(const Command& queried);
};

const SrqCommands& srq_commands_for(uint32_t srq_type, uint32_t issi);

}  // namespace rdmadev::mlx5
