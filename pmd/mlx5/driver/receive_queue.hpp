// The format of receive WQEs.
#pragma once

#include "lib/rdmadev/rings/receive_ring.hpp"
#include "pmd/mlx5/hw/mkey.hpp"
#include "pmd/mlx5/hw/wqe.hpp"

namespace rdmadev::mlx5 {

inline hw::DataSegment segment_of(const rdmadev_sge& element) {
  return {element.length, element.lkey, element.addr};
}

struct ReceiveFormat {
  using Segment = hw::DataSegment;
  using Link = hw::SrqNextSegment;
  static constexpr Segment end_of_list{0, hw::invalid_lkey, 0};
};

using ReceiveQueue = ReceiveRing<ReceiveFormat>;

}  // namespace rdmadev::mlx5
