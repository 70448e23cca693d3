/*
 * The port as an IP host. RoCE needs the MAC of each peer, and peers need this port's.
 *
 * The addresses come from the device's specification: ip=ADDRESS/LENGTH, gateway=ADDRESS (one for
 * IPv4 and one for IPv6) and vlan=ID. Any thread may call these functions.
 */
#ifndef RDMADEV_NET_H
#define RDMADEV_NET_H

#include "rdmadev.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/*
 * Answers ARP, neighbour solicitations and pings until the device is closed, as part of its
 * background work (see rdmadev_progress()). rdmadev_net_resolve(), MAD agents and the connection
 * manager call it themselves. It does nothing a second time, or on an InfiniBand port.
 */
int rdmadev_net_start(struct rdmadev_device* dev);

/* As a path's sgid_index: rdmadev_net_resolve() picks the address that suits the peer. */
#define RDMADEV_NET_ANY_GID 0xff

/*
 * Completes an Ethernet path from its dgid and sgid_index, with the MAC of the peer or of the
 * gateway. It does not wait: call it again while it gives -EINPROGRESS, which ends within three
 * seconds. -EHOSTUNREACH means that nobody answered, and -ENETUNREACH that there is no route.
 */
int rdmadev_net_resolve(struct rdmadev_device* dev, struct rdmadev_path* path);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
