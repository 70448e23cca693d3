// A run from start to end, in each of its forms.
#pragma once

#include "apps/perf/channel.hpp"
#include "apps/perf/messages.hpp"

namespace perf {

// Both ends on one device, in this thread.
Result run_loopback(const Options& options);
// One end of two.
Result run_end(const Options& options, Role role, const std::string& spec, Channel channel);
// Both ends, each in a process with an emulated device.
Result run_pair(const Options& options);

}  // namespace perf
