// libibverbs lets a program unmap, protect or shrink memory under a region, since Linux pins the
// pages. An emulated card in the process cannot pin. So this watches the address space, and an
// access to a page that has gone fails with an error completion.
#pragma once

#include <rdmadev.h>

namespace compat::memory_monitor {

// They do nothing for a real card. stop() comes before the device is closed.
void start(rdmadev_device* device);
void stop();
void stop_in_forked_child();

// Before each registration.
void prepare();

}  // namespace compat::memory_monitor
