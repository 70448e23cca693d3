/** @file
 * Named counters of a port and its QPs.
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

/** Reads the card's counters, which takes firmware commands, and then the added ones.
 * @param dev  The device.
 * @param counters  Receives as many as fit. May be NULL if there is no room.
 * @param count  Gives the room in `counters`, and receives the number that there are.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_port_counters(struct rdmadev_device* dev, struct rdmadev_counter* counters,
                          uint32_t* count);

/** Gives a QP counters of its own, which the port's still include. It does nothing a second time.
 * @param qp  A QP in RESET or RTS.
 * @return 0. -ENOMEM when the card's few hundred sets are all in use, and -EOPNOTSUPP if it has
 *   none.
 * @threads Any. */
int rdmadev_enable_qp_counters(struct rdmadev_qp* qp);

/** Reads a QP's own counters.
 * @param qp  The QP.
 * @param counters,count  As for rdmadev_port_counters().
 * @return 0, or -ENODATA before rdmadev_enable_qp_counters().
 * @threads Any. */
int rdmadev_qp_counters(struct rdmadev_qp* qp, struct rdmadev_counter* counters, uint32_t* count);

/** Adds the caller's own counters to the port's, as the MAD agent, the CM and the NVMe target do.
 * Counters of one name are summed, so each lcore can have its own.
 * @param dev  The device.
 * @param names  Each has 1 to 55 of a-z, 0-9 and _. They are copied.
 * @param values  Read until they are removed or the device is closed. Change them with
 *   rdmadev_count().
 * @param count  The length of both arrays.
 * @return 0, or -EEXIST if `values` has been added already.
 * @threads Any. */
int rdmadev_add_counters(struct rdmadev_device* dev, const char* const* names,
                         const uint64_t* values, uint32_t count);

/** Stops reading added counters. Their last values stay in the port's sums.
 * @param dev  The device.
 * @param values  As given to rdmadev_add_counters().
 * @return 0, or -ENOENT if they were not added.
 * @threads Any. */
int rdmadev_remove_counters(struct rdmadev_device* dev, const uint64_t* values);

/** Adds to a counter. It is as cheap as a plain addition.
 * @param value  An element of an array given to rdmadev_add_counters().
 * @param amount  What to add.
 * @threads One writer at a time for a counter. Others may read it meanwhile. */
static inline void rdmadev_count(uint64_t* value, uint64_t amount) {
  __atomic_store_n(value, *value + amount, __ATOMIC_RELAXED);
}

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
