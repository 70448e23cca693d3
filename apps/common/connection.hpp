// Takes a queue pair of any service from RESET to ready.
#pragma once

#include <rdmadev.h>

namespace app {

constexpr uint32_t datagram_qkey = 0x11111111;

// `wanted` holds every attribute but the state; the QP takes those that its service has.
void connect_qp(rdmadev_qp* qp, rdmadev_qp_type type, rdmadev_qp_attr wanted);

}  // namespace app
