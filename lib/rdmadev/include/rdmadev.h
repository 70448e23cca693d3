/*
 * rdmadev: RDMA verbs on a poll-mode driver.
 *
 * Set-up     The application starts DPDK's EAL before it opens a device.
 * Errors     A function that returns int gives 0 or a negative errno, and on failure leaves a
 *            sentence in rdmadev_error(). Besides those that its comment names, it may give:
 *              -EINVAL      a wrong argument, or one past a limit of rdmadev_query()
 *              -EOPNOTSUPP  the device lacks the capability
 *              -ENOMEM      memory, or the device's supply of such objects, has run out
 *              -ENOSPC      a table of the device is full
 *              -EBUSY       another object still uses the one that is to be destroyed
 *              -ETIMEDOUT   the firmware did not answer
 *              -EIO         the device has failed; close it, and open it again
 * Structures One that begins with `size` may grow. Zero it, and set size to its sizeof. Leave what
 *            is named `reserved` zero, and expect enumerations to gain values.
 * Threads    Any thread may call any function, unless its comment or its header's says otherwise.
 *            No object may be destroyed, and no device closed, while another thread uses it.
 * Values     Names and numbers follow libibverbs. All numbers are in host byte order.
 */
#ifndef RDMADEV_H
#define RDMADEV_H

#include "rdmadev_device.h"
#include "rdmadev_io.h"
#include "rdmadev_memory.h"
#include "rdmadev_queue.h"

#endif
