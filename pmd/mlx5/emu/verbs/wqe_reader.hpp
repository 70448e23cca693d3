// What decides which segments a WQE has.
#pragma once

#include "lib/emu/card/wqe_reader.hpp"
#include "pmd/mlx5/hw/qp.hpp"
#include "pmd/mlx5/hw/wqe.hpp"

namespace rdmadev::mlx5::emu {

using rdmadev::emu::segment_of;
using rdmadev::emu::WqeReader;

constexpr bool is_datagram(hw::ServiceType service) {
  return service == hw::ServiceType::ud || service == hw::ServiceType::qp0 ||
         service == hw::ServiceType::qp1;
}

constexpr bool is_atomic(hw::WqeOpcode opcode) {
  return opcode == hw::WqeOpcode::atomic_cs || opcode == hw::WqeOpcode::atomic_fa;
}

constexpr bool has_remote_address(hw::WqeOpcode opcode) {
  return opcode == hw::WqeOpcode::rdma_write || opcode == hw::WqeOpcode::rdma_write_imm ||
         opcode == hw::WqeOpcode::rdma_read || is_atomic(opcode);
}

}  // namespace rdmadev::mlx5::emu
