/** @file
 * Which devices there are. Include rdmadev.h. */
#ifndef RDMADEV_LIST_H
#define RDMADEV_LIST_H

#include "rdmadev_device.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct rdmadev_listing {
  char name[64]; /**< for rdmadev_open(): "0000:3b:00.0" or "emu_mlx5" */
  char driver[16];
  uint8_t reserved[48];
};

/** Lists the cards that rdmadev has a driver for, whatever they are bound to, and then the
 * emulators. It touches none of them.
 * @param devices  Receives as many as fit. May be NULL if there is no room.
 * @param count  Gives the room in `devices`, and receives the number that there are.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_list(struct rdmadev_listing* devices, uint32_t* count);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
