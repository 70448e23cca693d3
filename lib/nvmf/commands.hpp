// The command sets. Each decode function checks a command and sets the length of its data.
#pragma once

#include "lib/nvmf/queue.hpp"

namespace nvmf {

Status decode_io(const Namespaces& spaces, Request& request);
Queue::Next execute_io(const Controller& controller,
                       const std::shared_ptr<const Namespaces>& spaces, Request& request);
Queue::Next flush_all(const std::shared_ptr<const Namespaces>& spaces, Request& request);

// The caller holds the subsystems' lock for these.
Status decode_admin(const Controller& controller, Request& request);
Queue::Next execute_admin(Controller& controller, Subsystems& subsystems, Request& request,
                          Time now);
Status identify(Controller& controller, Request& request, Time now);
Status get_log_page(Controller& controller, Subsystems& subsystems, Request& request);

constexpr std::string_view firmware_revision = RDMADEV_VERSION;

}  // namespace nvmf
