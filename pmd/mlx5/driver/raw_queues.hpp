// A raw Ethernet send queue and receive queue, which copy frames through buffers of their own.
#pragma once

#include "pmd/mlx5/driver/adapter.hpp"

namespace rdmadev::mlx5 {

Result<std::unique_ptr<FrameQueue>> open_raw_queues(Adapter& adapter,
                                                    std::span<const MacAddress> groups);

}  // namespace rdmadev::mlx5
