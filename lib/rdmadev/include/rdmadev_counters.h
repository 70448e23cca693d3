/*
 * Named counters of a port and its QPs. Any thread may call these.
 *
 * A card's counters bear Linux's names (/sys/class/infiniband), or on qedr the firmware's. Which
 * there are depends on the device and on what has been started on it, so look them up by name. Each
 * starts at 0 when the device is opened. DPDK's telemetry serves them too, under /rdmadev/.
 */
#ifndef RDMADEV_COUNTERS_H
#define RDMADEV_COUNTERS_H

#include "rdmadev.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct rdmadev_counter {
  char name[56];
  uint64_t value;
};

/*
 * Reads the card's counters, which takes firmware commands, and then the added ones. *count is the
 * room in `counters`, and becomes the number that there are, which may be more than were stored.
 * With no room, `counters` may be NULL.
 */
int rdmadev_port_counters(struct rdmadev_device* dev, struct rdmadev_counter* counters,
                          uint32_t* count);

/*
 * Gives a QP that is in RESET or RTS counters of its own, which the port's still include. A card
 * has a few hundred such sets at most: -ENOMEM when they are all in use. Some have none:
 * -EOPNOTSUPP.
 */
int rdmadev_enable_qp_counters(struct rdmadev_qp* qp);
/* As for the port. -ENODATA unless they have been enabled. */
int rdmadev_qp_counters(struct rdmadev_qp* qp, struct rdmadev_counter* counters, uint32_t* count);

/*
 * Adds the caller's own counters to the port's, as the MAD agent, the CM and the NVMe target do.
 * Names are copied, and consist of at most 55 of a-z, 0-9 and _. Counters of one name are summed,
 * so each lcore can have its own. `values` is read until it is removed or the device is closed;
 * meanwhile one thread at a time changes it, with rdmadev_count(). -EEXIST if it has been added
 * already.
 */
int rdmadev_add_counters(struct rdmadev_device* dev, const char* const* names,
                         const uint64_t* values, uint32_t count);
/* Their last values stay in the port's sums. -ENOENT if they were not added. */
int rdmadev_remove_counters(struct rdmadev_device* dev, const uint64_t* values);

/* As cheap as a plain addition, and safe beside a reader. */
static inline void rdmadev_count(uint64_t* value, uint64_t amount) {
  __atomic_store_n(value, *value + amount, __ATOMIC_RELAXED);
}

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
