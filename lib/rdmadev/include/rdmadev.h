/*
 * rdmadev: RDMA verbs on a poll-mode driver.
 *
 * Set-up     The application starts DPDK's EAL before it opens a device.
 * Errors     A function that returns int gives 0 or a negative errno, and on failure leaves a
 *            sentence in rdmadev_error().
 * Structures One that begins with `size` may grow. Zero it, and set size to its sizeof.
 * Threads    Any thread may call any function, except those of rdmadev_io.h, which take no lock.
 * Values     Names and numbers follow libibverbs. All numbers are in host byte order.
 */
#ifndef RDMADEV_H
#define RDMADEV_H

#include "rdmadev_device.h"
#include "rdmadev_io.h"
#include "rdmadev_memory.h"
#include "rdmadev_queue.h"

#endif
