/** @mainpage
 * RDMA verbs on a poll-mode driver. The objects are those of libibverbs, and a device has one port.
 *
 *     device -+- PD -+- MR, MW   memory that requests name by key              rdmadev_memory.h
 *             |      +- AH       a datagram's destination                      rdmadev_queue.h
 *             |      +- SRQ      receives that several QPs share
 *             |      +- QP       a send queue and a receive queue
 *             +- CQ              where their requests complete
 *             +- event channel   errors, port changes and wake-ups             rdmadev_device.h
 *             +- CM channel, id  connect QPs by address and port               rdmadev_cm.h
 *             +- MAD agent       management datagrams                          rdmadev_mad.h
 *
 *     post_send() --> [send queue] ----> the peer ----> [receive queue] <-- post_recv()
 *                          |                                  |
 *          poll() <------ [CQ]                               [CQ] --> poll()   rdmadev_io.h
 *
 * The order of calls:
 * 1. Start DPDK's EAL, if you want a service lcore or a DPDK port. Then rdmadev_open().
 * 2. rdmadev_alloc_pd(), rdmadev_reg_mr(), rdmadev_create_cq() and rdmadev_create_qp().
 * 3. Take the QP through INIT and RTR to RTS: with rdmadev_modify_qp(), or by rdmadev_cm.h.
 * 4. rdmadev_post_recv(), rdmadev_post_send() and rdmadev_poll(), in a loop.
 * 5. Destroy each object before those that it uses, or leave that to rdmadev_close().
 *
 * @par Common errors
 * A function that returns int fails with a negative errno, and leaves a sentence in
 * rdmadev_error(). Besides those that its comment names, it may give:
 * - -EINVAL: a wrong argument, or one past a limit of rdmadev_query()
 * - -EOPNOTSUPP: the device lacks the capability
 * - -ENOMEM: memory, or the device's supply of such objects, has run out
 * - -ENOSPC: a table of the device, of VFIO or of DPDK's services is full
 * - -EBUSY: the object is still in use, or is a QP that is being modified
 * - -ETIMEDOUT, -EIO, -ENODEV: the firmware is silent, has failed, or the card is gone. After
 *   RDMADEV_EVENT_DEVICE_FATAL, close the device and open it again.
 *
 * @par Thread rules
 * No object may be destroyed, and no device closed, while another thread uses it. Besides that,
 * each function names its rule, which is mostly one of these:
 * - Any: calls may overlap. Most of these take the device's lock, and may wait for the firmware.
 * - The queue's owner: one thread at a time uses a CQ and the queues that complete on it, and an
 *   SRQ and its QPs. That is because posting and polling take no lock, and because resizing,
 *   resetting or destroying a queue rewrites the completions that wait.
 *
 * @par Arguments
 * - A pointer may be NULL only where a comment says so. Any other NULL is -EINVAL on the control
 *   path. The fast path, and functions that return no errno, do not check.
 * - A structure that begins with `size` may grow. Zero it and set `size` to its sizeof, also if it
 *   only receives. Leave what is named `reserved` zero, and expect enumerations to gain values.
 * - Constants have libibverbs' numbers, and fields mostly its names. But an MTU is in bytes, and
 *   every number, imm_data too, is in host byte order.
 */
#ifndef RDMADEV_H
#define RDMADEV_H

/** Goes up by one with each release that adds to these headers. */
#define RDMADEV_API_LEVEL 2

#include "rdmadev_device.h"
#include "rdmadev_io.h"
#include "rdmadev_list.h"
#include "rdmadev_memory.h"
#include "rdmadev_queue.h"

#endif
