// This process's part of the RunReport.
#pragma once

#include <infiniband/verbs.h>
#include <rdmadev.h>

#include "lib/compat/verbs/resource.hpp"

namespace compat::reporting {

// The first is for the progress thread. The second does its work only now and then.
void count_opening();
void count_traffic(rdmadev_device* device);

void count_object(Resource& object, bool is_living);
// For an object that our own libraries keep.
void leave_out(ibv_pd* pd);

}  // namespace compat::reporting
