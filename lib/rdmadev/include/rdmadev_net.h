/** @file
 * The port as an IP host. RoCE needs the MAC of each peer, and peers need this port's.
 *
 * The addresses come from the device's specification: ip=ADDRESS/LENGTH, gateway=ADDRESS (one for
 * IPv4 and one for IPv6) and vlan=ID.
 */
#ifndef RDMADEV_NET_H
#define RDMADEV_NET_H

#include "rdmadev.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/** Answers ARP, neighbour solicitations and pings until the device is closed, as part of its
 * background work (see rdmadev_progress()). rdmadev_net_resolve(), MAD agents and the connection
 * manager call it themselves. It does nothing a second time, or on an InfiniBand port.
 * @param dev  The device.
 * @return 0, or -EOPNOTSUPP if the driver has no raw Ethernet queue.
 * @threads Any. */
int rdmadev_net_start(struct rdmadev_device* dev);

/** Gives the port another address, such as a floating IP, and starts the IP host. The address is
 * announced three times, by ARP or by neighbour advertisement, so that peers which knew it at
 * another port turn to this one. RDMADEV_EVENT_GID_CHANGE follows. It waits for the firmware.
 * @param dev  A device with an Ethernet port.
 * @param address  As the value of ip=: "192.0.2.9/24".
 * @param gid_index  Receives the address's index, which it keeps. May be NULL.
 * @return 0. -EEXIST if the port has the address, -ENOSPC if it has max_gids, -EINVAL if no host
 *   can have it, and -EOPNOTSUPP on InfiniBand.
 * @threads Any. */
int rdmadev_net_add_address(struct rdmadev_device* dev, const char* address, uint32_t* gid_index);

/** Takes an address from the port, which stops answering for it. Its GID becomes all zeros, and
 * RDMADEV_EVENT_GID_CHANGE follows. It waits for the firmware.
 *
 * As on Linux, connections that use the address are not ended, and whether they still carry data
 * depends on the card. For their peers to be told, first disconnect them and call
 * rdmadev_cm_flush(). No other address gets the index while a QP or an address handle names it.
 * @param dev  A device with an Ethernet port.
 * @param address  As for rdmadev_net_add_address(). A prefix length is ignored.
 * @return 0. -EADDRNOTAVAIL if the port lacks the address, -EPERM for GID 0, which the driver
 *   itself uses, and -EOPNOTSUPP on InfiniBand.
 * @threads Any. */
int rdmadev_net_remove_address(struct rdmadev_device* dev, const char* address);

/** As a path's sgid_index: rdmadev_net_resolve() picks the address that suits the peer. */
#define RDMADEV_NET_ANY_GID 0xff

/** Completes an Ethernet path with the MAC of the peer or of the gateway. It does not wait.
 * @param dev  The device.
 * @param path  Gives dgid and sgid_index, and receives dmac.
 * @return 0. -EINPROGRESS, for at most three seconds, means: call again. -EHOSTUNREACH if nobody
 *   answered, -ENETUNREACH if there is no route, -EADDRNOTAVAIL if the source GID has been removed,
 *   and -EOPNOTSUPP on InfiniBand.
 * @threads Any. */
int rdmadev_net_resolve(struct rdmadev_device* dev, struct rdmadev_path* path);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
