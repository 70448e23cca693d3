#pragma once

#include "apps/common/failure.hpp"

namespace perf {

using app::check;
using app::fail;

}  // namespace perf
