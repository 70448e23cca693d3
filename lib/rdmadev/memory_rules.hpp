// What every PMD checks before it posts a request that changes a key.
#pragma once

#include "lib/rdmadev/objects.hpp"

namespace rdmadev {

inline constexpr uint32_t remote_access =
    RDMADEV_ACCESS_REMOTE_READ | RDMADEV_ACCESS_REMOTE_WRITE | RDMADEV_ACCESS_REMOTE_ATOMIC;
inline constexpr uint32_t changing_access =
    RDMADEV_ACCESS_REMOTE_WRITE | RDMADEV_ACCESS_REMOTE_ATOMIC;

inline bool differs_only_in_low_byte(uint32_t key, uint32_t other) {
  return (key ^ other) <= UINT8_MAX;
}

// Null if a region may have these rights.
inline const char* region_access_fault(uint32_t access) {
  if ((access & ~(remote_access | RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_MW_BIND |
                  RDMADEV_ACCESS_RELAXED_ORDERING)) != 0) {
    return "register: the access flags hold a bit that a region cannot have";
  }
  if ((access & changing_access) != 0 && (access & RDMADEV_ACCESS_LOCAL_WRITE) == 0) {
    return "register: remote writes and atomics need RDMADEV_ACCESS_LOCAL_WRITE too";
  }
  return nullptr;
}

// These two call refuse() when they return false.
inline bool may_register(const rdmadev_qp& qp, const rdmadev_send_wr& request) {
  const rdmadev_mr* region = request.wr.reg.mr;
  if (region == nullptr || region->pages == 0) {
    return refused(EINVAL, "register: it needs a region that rdmadev_map_mr_sg() has filled");
  }
  if (region->pd != qp.pd) {
    return refused(EPERM, "register: the region and the QP are in different protection domains");
  }
  if (!differs_only_in_low_byte(request.new_rkey, region->key.value)) {
    return refused(EINVAL, "register: new_rkey must be the region's key with a new low byte");
  }
  // The IOMMU would drop the writes, and a card cannot tell.
  if ((request.wr.reg.access & RDMADEV_ACCESS_LOCAL_WRITE) != 0 && !region->pages_writable) {
    return refused(EINVAL, "register: writes need a pinned region with RDMADEV_ACCESS_LOCAL_WRITE");
  }
  const char* fault = region_access_fault(request.wr.reg.access);
  return fault == nullptr || refused(EINVAL, fault);
}

bool may_bind(const rdmadev_qp& qp, const rdmadev_send_wr& request);

}  // namespace rdmadev
