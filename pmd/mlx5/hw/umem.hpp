// A list of pages under a number, as DEVX programs register their memory.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::mlx5::hw {

// The page size is relative to 4 KiB, and the offset is in bytes. The pages follow, as in a key.
RDMADEV_LAYOUT(Umem, 0x100,
  (Bits, log_page_size, 0x9b, 5)
  (Bits, page_offset, 0xa0, 32)
  (Bits64, num_of_mtt, 0xc0));

RDMADEV_LAYOUT(CreateUmemIn, 0x180,
  (Part<Umem>, umem, 0x80));

RDMADEV_LAYOUT(CreateUmemOut, 0x80,
  (Bits, umem_id, 0x48, 24));

RDMADEV_LAYOUT(DestroyUmemIn, 0x80,
  (Bits, umem_id, 0x48, 24));

}  // namespace rdmadev::mlx5::hw
