/** @file
 * Control of an emulated device's port while it runs. */
#ifndef RDMADEV_EMU_H
#define RDMADEV_EMU_H

#include "rdmadev_device.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/** Changes the settings that are named:
 *
 *     drop, dup, reorder, corrupt  the probability of each fault, for every frame sent
 *     seed                         of the faults' random sequence, which each call restarts
 *     capture                      a pcapng file to write from now on, or "off"
 *     offloads                     "off" for true packets with their ICRC on every link, or "on"
 *     carrier                      "down" pulls the cable, and "up" puts it back
 *
 * @param dev  The device.
 * @param settings  As in "drop=0.01,capture=run.pcapng".
 * @return 0. -EOPNOTSUPP on a card, and the system's errno if the capture cannot be created. On
 *   failure nothing has changed.
 * @threads Any. */
int rdmadev_emu_set(struct rdmadev_device* dev, const char* settings);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
