// The commands and replies that were recorded while Linux brought up a real ConnectX-4.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "pmd/mlx5/hw/opcode.hpp"

namespace rdmadev::mlx5::test {

struct TracedCommand {
  hw::Opcode opcode;
  uint16_t op_mod;
  // Each has its full length. Linux leaves the end of some mailboxes out of its dump: those bytes
  // are zero here, and the counts say how many came before them.
  std::vector<std::byte> input;
  std::vector<std::byte> output;
  size_t input_recorded;
  size_t output_recorded;
};

// Empty when the trace, which is no part of the project, is absent: report a skip then.
std::optional<std::vector<TracedCommand>> read_boot_trace();

}  // namespace rdmadev::mlx5::test
