/* Which devices there are. This needs no EAL. Include rdmadev.h. */
#ifndef RDMADEV_LIST_H
#define RDMADEV_LIST_H

#include "rdmadev_device.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct rdmadev_listing {
  char name[64]; /* for rdmadev_open(): "0000:3b:00.0" or "emu_mlx5" */
  char driver[16];
  uint8_t reserved[48];
};

/*
 * Lists the cards that rdmadev has a driver for, whatever they are bound to, and then the
 * emulators. It touches none of them. *count is the room in `devices`, and becomes the number that
 * there are. With no room, `devices` may be NULL.
 */
int rdmadev_list(struct rdmadev_listing* devices, uint32_t* count);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
