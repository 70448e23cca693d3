// Raw Ethernet frames, on a QP of their own.
#pragma once

#include "pmd/mlx4/driver/adapter.hpp"

namespace rdmadev::mlx4 {

Result<std::unique_ptr<FrameQueue>> open_frame_queue(Adapter& adapter,
                                                     std::span<const MacAddress> groups);

}  // namespace rdmadev::mlx4
