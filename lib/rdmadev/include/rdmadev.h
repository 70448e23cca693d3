/*
 * rdmadev: RDMA verbs on a poll-mode driver.
 *
 * Set-up     The application starts DPDK's EAL before it opens a device.
 * Errors     A function that returns int fails with a negative errno, and leaves a sentence in
 *            rdmadev_error(). Besides those that its comment names, it may give:
 *              -EINVAL      a wrong argument, or one past a limit of rdmadev_query()
 *              -EOPNOTSUPP  the device lacks the capability
 *              -ENOMEM      memory, or the device's supply of such objects, has run out
 *              -ENOSPC      a table of the device, of VFIO or of DPDK's services is full
 *              -EBUSY       the object is still in use, or is a QP that is being modified
 *              -ETIMEDOUT   the firmware did not answer
 *              -EIO         the device has failed; close it, and open it again
 *            A pointer may be NULL only where a comment says so.
 * Structures One that begins with `size` may grow. Zero it, and set size to its sizeof. Leave what
 *            is named `reserved` zero, and expect enumerations to gain values.
 * Threads    Any thread may call any function, unless its comment or its header's says otherwise.
 *            No object may be destroyed, and no device closed, while another thread uses it.
 * Values     Constants have libibverbs' numbers, and fields mostly its names. But an MTU is in
 *            bytes, and every number, imm_data too, is in host byte order.
 */
#ifndef RDMADEV_H
#define RDMADEV_H

/* Goes up by one with each release that adds to these headers. */
#define RDMADEV_API_LEVEL 2

#include "rdmadev_device.h"
#include "rdmadev_io.h"
#include "rdmadev_list.h"
#include "rdmadev_memory.h"
#include "rdmadev_queue.h"

#endif
