// Protection domains.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::mlx5::hw {

RDMADEV_LAYOUT(AllocPdOut, 0x80,
  (Bits, pd, 0x48, 24));

RDMADEV_LAYOUT(DeallocPdIn, 0x80,
  (Bits, pd, 0x48, 24));

}  // namespace rdmadev::mlx5::hw
