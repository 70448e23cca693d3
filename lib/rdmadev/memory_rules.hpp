// What every PMD checks before it posts a request that changes a key.
#pragma once

#include "lib/rdmadev/objects.hpp"

namespace rdmadev {

inline constexpr uint32_t remote_access =
    RDMADEV_ACCESS_REMOTE_READ | RDMADEV_ACCESS_REMOTE_WRITE | RDMADEV_ACCESS_REMOTE_ATOMIC;
inline constexpr uint32_t changing_access =
    RDMADEV_ACCESS_REMOTE_WRITE | RDMADEV_ACCESS_REMOTE_ATOMIC;

// Null if a region may have these rights.
const char* region_access_fault(uint32_t access);

// These call refuse() when they return false.
bool may_register(const rdmadev_qp& qp, const rdmadev_send_wr& request);
bool may_bind(const rdmadev_qp& qp, const rdmadev_send_wr& request);

}  // namespace rdmadev
