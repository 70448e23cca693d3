// As much of the public interface as the scenario needs, on libibverbs. A handle is libibverbs'
// own.
#pragma once

#include <infiniband/verbs.h>
#include <rdmadev.h>
#include <rdmadev_mad.h>

#include <cerrno>

inline ibv_pd* linux_of(rdmadev_pd* pd) { return reinterpret_cast<ibv_pd*>(pd); }
inline ibv_mw* linux_of(rdmadev_mw* mw) { return reinterpret_cast<ibv_mw*>(mw); }
inline ibv_mr* linux_of(rdmadev_mr* mr) { return reinterpret_cast<ibv_mr*>(mr); }
inline ibv_cq* linux_of(rdmadev_cq* cq) { return reinterpret_cast<ibv_cq*>(cq); }
inline ibv_qp* linux_of(rdmadev_qp* qp) { return reinterpret_cast<ibv_qp*>(qp); }
inline ibv_ah* linux_of(rdmadev_ah* ah) { return reinterpret_cast<ibv_ah*>(ah); }
inline ibv_srq* linux_of(rdmadev_srq* srq) { return reinterpret_cast<ibv_srq*>(srq); }
inline ibv_xrcd* linux_of(rdmadev_xrcd* xrcd) { return reinterpret_cast<ibv_xrcd*>(xrcd); }

// Only then are CQs of the extended kind, which libqedr lacks.
inline bool matches_tags = false;

// From libibverbs' positive errno.
inline int result_of(int error) {
  errno = error;
  return -error;
}
