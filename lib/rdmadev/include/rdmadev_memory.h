/*
 * Protection domains, memory regions and memory windows. Include rdmadev.h.
 *
 * From the posting of a request that registers, binds or invalidates a region or a window until its
 * completion has been polled, only that QP's thread may use the object.
 */
#ifndef RDMADEV_MEMORY_H
#define RDMADEV_MEMORY_H

#include <sys/uio.h>

#include "rdmadev_device.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct rdmadev_mr;
struct rdmadev_mw;
struct rdmadev_pd;
struct rdmadev_sge;

int rdmadev_alloc_pd(struct rdmadev_device* dev, struct rdmadev_pd** pd);
int rdmadev_dealloc_pd(struct rdmadev_pd* pd);

/*
 * Starts rdmadev_dealloc_pd(), and does not wait for the firmware.
 *
 * pd       The domain.
 * op       Receives the operation, for rdmadev_op_poll().
 * Returns  0 if it has started. -EBUSY while other objects use it.
 * Threads  Any.
 */
int rdmadev_dealloc_pd_async(struct rdmadev_pd* pd, struct rdmadev_op** op);

enum rdmadev_access {
  RDMADEV_ACCESS_LOCAL_WRITE = 1 << 0,
  RDMADEV_ACCESS_REMOTE_WRITE = 1 << 1, /* a region needs LOCAL_WRITE with it */
  RDMADEV_ACCESS_REMOTE_READ = 1 << 2,
  RDMADEV_ACCESS_REMOTE_ATOMIC = 1 << 3, /* a region needs LOCAL_WRITE with it */
  RDMADEV_ACCESS_MW_BIND = 1 << 4,
  RDMADEV_ACCESS_ZERO_BASED = 1 << 5, /* type 2 windows: the first byte has address 0 */
  /*
   * A hint for ordinary regions: the bytes of a message may reach memory in any order, which on
   * some machines is much faster. All have arrived by its completion, so do not poll the memory.
   */
  RDMADEV_ACCESS_RELAXED_ORDERING = 1 << 6,
};

/*
 * Registers the pages that are at these addresses now. -EFAULT if they are not all mapped, or are
 * not writable although `access` has LOCAL_WRITE or MW_BIND. A card pins the pages. An emulated
 * card in this process cannot, so there they must stay mapped while a request may use the region.
 */
int rdmadev_reg_mr(struct rdmadev_pd* pd, void* addr, size_t length, uint32_t access,
                   struct rdmadev_mr** mr);
int rdmadev_reg_mr_async(struct rdmadev_pd* pd, void* addr, size_t length, uint32_t access,
                         struct rdmadev_mr** mr, struct rdmadev_op** op);
/*
 * The same, but requests name the first byte `iova`, and not by its address in the process. The two
 * must have the same offset in a 4 KiB page.
 */
int rdmadev_reg_mr_iova(struct rdmadev_pd* pd, void* addr, size_t length, uint64_t iova,
                        uint32_t access, struct rdmadev_mr** mr);
/*
 * Gives a region a new domain, range and rights. Its keys may change, but not if it only gains or
 * loses REMOTE_READ or REMOTE_WRITE. On failure it is unchanged. It takes the pages that are in the
 * range now. With addr NULL and length 0 it keeps its range, its iova and, unless they must become
 * writable, its pages.
 */
int rdmadev_rereg_mr(struct rdmadev_mr* mr, struct rdmadev_pd* pd, void* addr, size_t length,
                     uint32_t access);
/* -EBUSY while a posted request names it and, on some devices, while a window is bound to it. */
int rdmadev_dereg_mr(struct rdmadev_mr* mr);

/*
 * Starts rdmadev_dereg_mr(), and does not wait for the firmware. The device may reach the
 * memory until the operation has succeeded.
 *
 * mr       The region.
 * op       Receives the operation, for rdmadev_op_poll().
 * Returns  0 if it has started. -EBUSY while a posted request names it.
 * Threads  Any.
 */
int rdmadev_dereg_mr_async(struct rdmadev_mr* mr, struct rdmadev_op** op);

/* A region's keys change when it is registered anew, which these must not overlap. */
uint32_t rdmadev_mr_lkey(const struct rdmadev_mr* mr);
uint32_t rdmadev_mr_rkey(const struct rdmadev_mr* mr);

/* The key after this one, for registering or binding the same object again. */
static inline uint32_t rdmadev_inc_rkey(uint32_t rkey) {
  return (rkey & ~0xffU) | ((rkey + 1) & 0xffU);
}

/*
 * Fast registration. This allocates a region with no memory, and a private list of max_pages pages
 * of 4 KiB, whatever pages the host has. Fill the list with rdmadev_map_mr_sg(), then post
 * RDMADEV_WR_REG_MR with a fresh key. The region must be invalidated before it is registered again.
 * Free it with rdmadev_dereg_mr().
 */
int rdmadev_alloc_mr(struct rdmadev_pd* pd, uint32_t max_pages, struct rdmadev_mr** mr);

/* A place in a scatter list. */
struct rdmadev_sg_position {
  uint64_t element;
  uint64_t offset;
};

/*
 * Fills the region's page list from the scatter list, starting at *position, and moves *position
 * past what it took. It stops at a gap or when the list is full. *length is the region's length;
 * its address is that of its first byte.
 *
 * The elements lie inside `pinned`, an ordinary region of the same device, which needs no remote
 * rights and must outlive the registration. So this neither locks nor calls the kernel, and one
 * thread at a time may call it on a region. It gives -EBUSY while a posted RDMADEV_WR_REG_MR may
 * still read the list: until that request's completion, or a later one's, has been polled.
 */
int rdmadev_map_mr_sg(struct rdmadev_mr* mr, const struct rdmadev_mr* pinned,
                      const struct iovec* sg, size_t count, struct rdmadev_sg_position* position,
                      uint64_t* length);

/*
 * Allocates an indirect region: a fast-registration region whose list holds byte ranges of other
 * regions, and not pages. So a scatter list of any alignment becomes one key. Fill it with
 * rdmadev_map_mr_ranges(); register, invalidate and free it as one from rdmadev_alloc_mr().
 *
 * pd          The domain.
 * max_ranges  The room in its list, from 1 to the device's max_mr_ranges.
 * mr          Receives the region.
 * Returns     0, or -EOPNOTSUPP without RDMADEV_CAP_INDIRECT_MR.
 * Threads     Any.
 */
int rdmadev_alloc_indirect_mr(struct rdmadev_pd* pd, uint32_t max_ranges, struct rdmadev_mr** mr);

/*
 * Fills an indirect region's list. The region is then the ranges, end to end, and its address is
 * that of its first byte. This neither locks nor calls the kernel.
 *
 * Each range lies in an ordinary region of the same domain, which must outlive the registration.
 * That region needs no remote rights, but RDMADEV_ACCESS_LOCAL_WRITE if it is to be written. As for
 * a request's scatter list, the device checks this when the memory is used, and fails that access.
 *
 * mr       A region from rdmadev_alloc_indirect_mr().
 * ranges   Each has an address, a length of at most 2 GiB and an lkey. Empty ones are skipped.
 * count    How many there are.
 * length   Receives the region's length.
 * Returns  0. -EINVAL, which leaves the list empty, if the ranges do not fit it or hold no byte.
 *          -EBUSY as rdmadev_map_mr_sg() does.
 * Threads  One at a time for a region.
 */
int rdmadev_map_mr_ranges(struct rdmadev_mr* mr, const struct rdmadev_sge* ranges, size_t count,
                          uint64_t* length);

enum rdmadev_mw_type {
  RDMADEV_MW_TYPE_1 = 1, /* bound by rdmadev_bind_mw(); serves the whole domain */
  RDMADEV_MW_TYPE_2 = 2, /* bound by RDMADEV_WR_BIND_MW; serves that QP until invalidated */
};

/* `type` is an enum rdmadev_mw_type. */
int rdmadev_alloc_mw(struct rdmadev_pd* pd, uint32_t type, struct rdmadev_mw** mw);
/* -EBUSY until the completion of its last bind, or a later one, has been polled. */
int rdmadev_dealloc_mw(struct rdmadev_mw* mw);

/*
 * Starts rdmadev_dealloc_mw(), and does not wait for the firmware.
 *
 * mw       The window.
 * op       Receives the operation, for rdmadev_op_poll().
 * Returns  0 if it has started. -EBUSY while a posted request names it.
 * Threads  Any.
 */
int rdmadev_dealloc_mw_async(struct rdmadev_mw* mw, struct rdmadev_op** op);

/* The key of the last bind that was posted, or of the one before if that has failed. */
uint32_t rdmadev_mw_rkey(const struct rdmadev_mw* mw);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
