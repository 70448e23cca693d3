// The context of a shared receive queue.
#pragma once

#include <cstdint>

#include "lib/base/layout.hpp"

namespace rdmadev::mlx4::hw {

// logstride counts from 16 bytes. The doorbell record is one word, whose low half counts WQEs.
RDMADEV_LAYOUT(SrqContext, 0x180,
  (Bits, state, 0x0, 4)
  (Bits, log_size, 0x4, 4)
  (Bits, srqn, 0x8, 24)
  (Bits, logstride, 0x20, 8)
  (Bits, xrcd, 0x30, 16)
  (Bits, pg_offset, 0x40, 6)
  (Bits, cqn, 0x48, 24)
  (Bits, log_page_size, 0x82, 6)
  (Bits, mtt_base_addr_h, 0x98, 8)
  (Bits, mtt_base_addr_l, 0xa0, 32)
  (Bits, pd, 0xc8, 24)
  (Bits, limit_watermark, 0xe0, 16)
  (Bits, wqe_cnt, 0xf0, 16)
  (Bits, wqe_counter, 0x110, 16)
  (Bits64, db_rec_addr, 0x140));

inline constexpr uint32_t srq_min_stride = 32;

}  // namespace rdmadev::mlx4::hw
