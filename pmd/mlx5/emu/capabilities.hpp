// What the emulated card says that it can do.
#pragma once

#include "pmd/mlx5/hw/capabilities.hpp"

namespace rdmadev::mlx5::emu {

struct Capabilities {
  Record<hw::CmdHcaCap> general;
  Record<hw::RoceCap> roce;
  Record<hw::AtomicCaps> atomic;
};

}  // namespace rdmadev::mlx5::emu
