// The work queue context that RQs, SQs, RMPs and XRQs share.
#pragma once

#include <cstdint>

#include "lib/base/layout.hpp"

namespace rdmadev::mlx5::hw {

RDMADEV_NAMED_ENUM(WqType, uint8_t, (linked_list, 0) (cyclic, 1));

// A WQE has 1 << log_wq_stride bytes and a page 4096 << log_wq_pg_sz. page_offset counts 64ths of
// a page, yet has five bits: it reaches only the first half.
RDMADEV_LAYOUT(Wq, 0x600,
  (Bits, wq_type, 0x0, 4)
  (Bits, wq_signature, 0x4, 1)
  (Bits, end_padding_mode, 0x5, 2)
  (Bits, page_offset, 0x2b, 5)
  (Bits, lwm, 0x30, 16)
  (Bits, pd, 0x48, 24)
  (Bits, uar_page, 0x68, 24)
  (Bits64, dbr_addr, 0x80)
  (Bits, hw_counter, 0xc0, 32)
  (Bits, sw_counter, 0xe0, 32)
  (Bits, log_wq_stride, 0x10c, 4)
  (Bits, log_wq_pg_sz, 0x113, 5)
  (Bits, log_wq_sz, 0x11b, 5)
  (Bits64, pas, 0x600));

}  // namespace rdmadev::mlx5::hw
