/** @file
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

/** Allocates a protection domain. A QP can use only the regions of its own domain.
 * @param dev  The device.
 * @param pd  Receives the protection domain.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_alloc_pd(struct rdmadev_device* dev, struct rdmadev_pd** pd);

/** Frees a protection domain.
 * @param pd  The protection domain.
 * @return 0, or -EBUSY while other objects use it.
 * @threads Any. */
int rdmadev_dealloc_pd(struct rdmadev_pd* pd);

/** Starts rdmadev_dealloc_pd().
 * @param pd  The domain.
 * @param op  Receives the operation, for rdmadev_op_poll().
 * @return 0 if it has started. -EBUSY while other objects use it.
 * @threads Any. */
int rdmadev_dealloc_pd_async(struct rdmadev_pd* pd, struct rdmadev_op** op);

enum rdmadev_access {
  RDMADEV_ACCESS_LOCAL_WRITE = 1 << 0,
  RDMADEV_ACCESS_REMOTE_WRITE = 1 << 1, /**< a region needs LOCAL_WRITE with it */
  RDMADEV_ACCESS_REMOTE_READ = 1 << 2,
  RDMADEV_ACCESS_REMOTE_ATOMIC = 1 << 3, /**< a region needs LOCAL_WRITE with it */
  RDMADEV_ACCESS_MW_BIND = 1 << 4,
  RDMADEV_ACCESS_ZERO_BASED = 1 << 5, /**< type 2 windows: the first byte has address 0 */
  /**
   * A hint for ordinary regions: the bytes of a message may reach memory in any order, which on
   * some machines is much faster. All have arrived by its completion, so do not poll the memory.
   */
  RDMADEV_ACCESS_RELAXED_ORDERING = 1 << 6,
};

/** Registers the pages that are at these addresses now. A card pins them. An emulated card in this
 * process cannot, so there they must stay mapped while a request may use the region.
 * @param pd  The protection domain.
 * @param addr,length  At least one byte, at any alignment.
 * @param access  Bits of enum rdmadev_access.
 * @param mr  Receives the region.
 * @return 0. -EFAULT if the pages are not all mapped, are read-only although `access` has
 *   LOCAL_WRITE or MW_BIND, or, with no IOMMU, are not hugepages.
 * @threads Any. */
int rdmadev_reg_mr(struct rdmadev_pd* pd, void* addr, size_t length, uint32_t access,
                   struct rdmadev_mr** mr);

/** Starts rdmadev_reg_mr().
 * @param pd,addr,length,access,mr  As for that function.
 * @param op  Receives the operation, for rdmadev_op_poll().
 * @return 0 if it has started, or an error of that function.
 * @threads Any. */
int rdmadev_reg_mr_async(struct rdmadev_pd* pd, void* addr, size_t length, uint32_t access,
                         struct rdmadev_mr** mr, struct rdmadev_op** op);

/** Registers memory under another address than it has in the process.
 * @param pd,addr,length,access,mr  As for rdmadev_reg_mr().
 * @param iova  The first byte's address in requests. It must equal `addr` modulo 4 KiB.
 * @return As rdmadev_reg_mr().
 * @threads Any. */
int rdmadev_reg_mr_iova(struct rdmadev_pd* pd, void* addr, size_t length, uint64_t iova,
                        uint32_t access, struct rdmadev_mr** mr);

/** Gives a region a new domain, range and rights. Its keys may change, but not if it only gains or
 * loses REMOTE_READ or REMOTE_WRITE.
 * @param mr  An ordinary region, not one for fast registration.
 * @param pd,access  Its domain and rights from now on.
 * @param addr,length  Its range from now on, with the pages that are there now. NULL and 0 keep the
 *   range, the iova and, unless they must become writable, the pages.
 * @return As rdmadev_reg_mr(). On failure the region is unchanged.
 * @threads Any, while no other reads the region's keys. */
int rdmadev_rereg_mr(struct rdmadev_mr* mr, struct rdmadev_pd* pd, void* addr, size_t length,
                     uint32_t access);

/** Frees a region of any kind. The device can then no longer reach memory through it.
 * @param mr  The region.
 * @return 0. -EBUSY while a posted request names it and, on some devices, while a window is bound
 *   to it.
 * @threads Any. */
int rdmadev_dereg_mr(struct rdmadev_mr* mr);

/** Starts rdmadev_dereg_mr(). The device may reach the memory until the operation has succeeded.
 * @param mr  The region.
 * @param op  Receives the operation, for rdmadev_op_poll().
 * @return 0 if it has started. -EBUSY while a posted request names it.
 * @threads Any. */
int rdmadev_dereg_mr_async(struct rdmadev_mr* mr, struct rdmadev_op** op);

/** Gives a region's local key.
 * @param mr  The region.
 * @return The key for struct rdmadev_sge.
 * @threads Any, while no other registers the region anew, which changes its keys. */
uint32_t rdmadev_mr_lkey(const struct rdmadev_mr* mr);

/** Gives a region's remote key.
 * @param mr  The region.
 * @return The key for a peer's READs, WRITEs and atomics.
 * @threads As rdmadev_mr_lkey(). */
uint32_t rdmadev_mr_rkey(const struct rdmadev_mr* mr);

/** Gives a key for registering or binding the same object again.
 * @param rkey  Its present key.
 * @return That key with the next low byte.
 * @threads Any. */
static inline uint32_t rdmadev_inc_rkey(uint32_t rkey) {
  return (rkey & ~0xffU) | ((rkey + 1) & 0xffU);
}

/** Allocates a region for fast registration, with no memory yet. Fill its page list with
 * rdmadev_map_mr_sg(), then post RDMADEV_WR_REG_MR with a fresh key. Invalidate it before it is
 * registered again, and free it with rdmadev_dereg_mr().
 * @param pd  The protection domain.
 * @param max_pages  The room in its list, from 1 to max_fast_reg_pages. A page is always 4 KiB.
 * @param mr  Receives the region.
 * @return 0, or -EOPNOTSUPP without RDMADEV_CAP_FAST_REG.
 * @threads Any. */
int rdmadev_alloc_mr(struct rdmadev_pd* pd, uint32_t max_pages, struct rdmadev_mr** mr);

/** A place in a scatter list. */
struct rdmadev_sg_position {
  uint64_t element;
  uint64_t offset;
};

/** Fills a region's page list from a scatter list, up to the first gap or until it is full. The
 * region's address is that of its first byte. This neither locks nor calls the kernel.
 * @param mr  A region from rdmadev_alloc_mr().
 * @param pinned  An ordinary region of the same device that holds every element. It needs no remote
 *   rights, and must outlive the registration.
 * @param sg,count  The scatter list.
 * @param position  Where to start. It is moved past what was taken.
 * @param length  Receives the region's length.
 * @return 0. -EINVAL if an element is outside `pinned`, or no byte is left. -EBUSY until the
 *   completion of the region's last RDMADEV_WR_REG_MR, or a later one, has been polled.
 * @threads One at a time for a region. */
int rdmadev_map_mr_sg(struct rdmadev_mr* mr, const struct rdmadev_mr* pinned,
                      const struct iovec* sg, size_t count, struct rdmadev_sg_position* position,
                      uint64_t* length);

/** Allocates an indirect region: a fast-registration region whose list holds byte ranges of other
 * regions, and not pages. So a scatter list of any alignment becomes one key. Fill it with
 * rdmadev_map_mr_ranges(); register, invalidate and free it as one from rdmadev_alloc_mr().
 * @param pd  The domain.
 * @param max_ranges  The room in its list, from 1 to the device's max_mr_ranges.
 * @param mr  Receives the region.
 * @return 0, or -EOPNOTSUPP without RDMADEV_CAP_INDIRECT_MR.
 * @threads Any. */
int rdmadev_alloc_indirect_mr(struct rdmadev_pd* pd, uint32_t max_ranges, struct rdmadev_mr** mr);

/** Fills an indirect region's list. The region is then the ranges, end to end, and its address is
 * that of its first byte. This neither locks nor calls the kernel.
 *
 * Each range lies in an ordinary region of the same domain, which must outlive the registration.
 * That region needs no remote rights, but RDMADEV_ACCESS_LOCAL_WRITE if it is to be written. As for
 * a request's scatter list, the device checks this when the memory is used, and fails that access.
 * @param mr  A region from rdmadev_alloc_indirect_mr().
 * @param ranges  Each has an address, up to 2 GiB and an lkey. Empty ones are skipped.
 * @param count  How many there are.
 * @param length  Receives the region's length.
 * @return 0. -EINVAL, which leaves the list empty, if the ranges do not fit it or hold no byte.
 *   -EBUSY as rdmadev_map_mr_sg() does.
 * @threads One at a time for a region. */
int rdmadev_map_mr_ranges(struct rdmadev_mr* mr, const struct rdmadev_sge* ranges, size_t count,
                          uint64_t* length);

enum rdmadev_mw_type {
  RDMADEV_MW_TYPE_1 = 1, /**< bound by rdmadev_bind_mw(); serves the whole domain */
  RDMADEV_MW_TYPE_2 = 2, /**< bound by RDMADEV_WR_BIND_MW; serves that QP until invalidated */
};

/** Allocates a memory window, which is not yet bound.
 * @param pd  The protection domain.
 * @param type  An enum rdmadev_mw_type.
 * @param mw  Receives the window.
 * @return 0, or -EOPNOTSUPP if the device lacks that type.
 * @threads Any. */
int rdmadev_alloc_mw(struct rdmadev_pd* pd, uint32_t type, struct rdmadev_mw** mw);

/** Frees a window.
 * @param mw  The window.
 * @return 0, or -EBUSY until the completion of its last bind, or a later one, has been polled.
 * @threads Any. */
int rdmadev_dealloc_mw(struct rdmadev_mw* mw);

/** Starts rdmadev_dealloc_mw().
 * @param mw  The window.
 * @param op  Receives the operation, for rdmadev_op_poll().
 * @return 0 if it has started. -EBUSY while a posted request names it.
 * @threads Any. */
int rdmadev_dealloc_mw_async(struct rdmadev_mw* mw, struct rdmadev_op** op);

/** Gives a window's remote key.
 * @param mw  The window.
 * @return The key of the last bind that was posted, or of the one before if that has failed.
 * @threads Any, while no other has a bind of the window in flight. */
uint32_t rdmadev_mw_rkey(const struct rdmadev_mw* mw);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
