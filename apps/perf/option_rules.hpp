// Which options go together.
#pragma once

#include "apps/perf/options.hpp"

namespace perf {

// Fails, with the reason, unless the test can run with these options on this machine.
void check_options(const Options& options);

}  // namespace perf
