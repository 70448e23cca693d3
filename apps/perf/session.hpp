// A run from start to end, in each of its forms.
#pragma once

#include <functional>

#include "apps/perf/channel.hpp"
#include "apps/perf/messages.hpp"

namespace perf {

// Called for each size.
using OnResult = std::function<void(const Result&)>;

// Both ends on one device.
void run_loopback(const Options& options, const OnResult& on_result);
// The end that waits for the other. It opens its device first.
void listen_and_run(const Options& options, const OnResult& on_result);
// One end of two that have met.
void run_end(const Options& options, Role role, const std::string& spec, Channel channel,
             const OnResult& on_result);
// Both ends, each in a process with an emulated device.
void run_pair(const Options& options, const OnResult& on_result);

}  // namespace perf
