// This process's part of the RunReport.
#pragma once

#include <rdmadev.h>

#include "lib/compat/verbs/resource.hpp"

namespace compat::reporting {

// These two are for the progress thread. The second does its work only now and then.
void count_opening();
void count_traffic(rdmadev_device* device);

void count_object(const Resource& object, int change);

}  // namespace compat::reporting
