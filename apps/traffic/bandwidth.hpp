// The streams in which the client moves the data. Each function makes the side for its setting's
// role.
#pragma once

#include <memory>

#include "apps/traffic/side.hpp"

namespace traffic {

using MakeSide = std::unique_ptr<Side>(const Setting&);

MakeSide send_bandwidth, write_bandwidth, read_bandwidth, atomic_bandwidth;
// Each message is an invalidation, a fast registration and a WRITE.
MakeSide registration_bandwidth;
MakeSide rmpp_bandwidth;

constexpr unsigned rmpp_ack_timeout_s = 2;

}  // namespace traffic
