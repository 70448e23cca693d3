/* Control of an emulated device's port while it runs. Any thread may call this. */
#ifndef RDMADEV_EMU_H
#define RDMADEV_EMU_H

#include "rdmadev_device.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/*
 * Changes the settings that are named, as in "drop=0.01,capture=run.pcapng":
 *
 *   drop, dup, reorder, corrupt   the probability of each fault, for every frame sent
 *   seed                          of the faults' random sequence, which each call starts again
 *   capture                       a pcapng file to write from now on, or "off"
 *   offloads                      "off" for true packets with their ICRC on every link, or "on"
 *   carrier                       "down" pulls the cable, and "up" puts it back
 *
 * On failure nothing has changed. A card gives -EOPNOTSUPP.
 */
int rdmadev_emu_set(struct rdmadev_device* dev, const char* settings);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
